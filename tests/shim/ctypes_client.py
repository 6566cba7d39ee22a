"""Uses NCCL as vLLM and SGLang do: through ctypes, on the file that a variable names."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_void_p

RANKS, COUNT = 2, 64
FLOAT32, SUM, TO_DEVICE, TO_HOST = 7, 0, 1, 2


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


nccl = ctypes.CDLL(os.environ[sys.argv[1]])
cuda = ctypes.CDLL(sys.argv[2])

# All are looked up at once, and one that is missing fails the load.
DATA, QUEUE = (c_void_p, c_void_p, c_size_t, c_int), (c_void_p, c_void_p)
for name, arguments in {
    "ncclGetErrorString": (c_int,),
    "ncclGetVersion": (POINTER(c_int),),
    "ncclGetUniqueId": (POINTER(UniqueId),),
    "ncclCommInitRank": (POINTER(c_void_p), c_int, UniqueId, c_int),
    "ncclAllReduce": (*DATA, c_int, *QUEUE),
    "ncclReduce": (*DATA, c_int, c_int, *QUEUE),
    "ncclAllGather": (*DATA, *QUEUE),
    "ncclReduceScatter": (*DATA, c_int, *QUEUE),
    "ncclBroadcast": (*DATA, c_int, *QUEUE),
    "ncclSend": (*DATA[1:], c_int, *QUEUE),
    "ncclRecv": (*DATA[1:], c_int, *QUEUE),
    "ncclCommDestroy": (c_void_p,),
    "ncclGroupStart": (),
    "ncclGroupEnd": (),
    "ncclCommWindowRegister": (c_void_p, c_void_p, c_size_t, POINTER(c_void_p), c_int),
    "ncclCommWindowDeregister": (c_void_p, c_void_p),
}.items():
    getattr(nccl, name).argtypes = arguments
nccl.ncclGetErrorString.restype = c_char_p


def check(result: int) -> None:
    if result:
        sys.exit(f"error {result}: {nccl.ncclGetErrorString(result)}")


def run_rank(rank: int) -> list[float]:
    comm, buffer = c_void_p(), c_void_p()
    values = (c_float * COUNT)(*(i * (rank + 1) for i in range(COUNT)))
    size = c_size_t(ctypes.sizeof(values))
    check(cuda.cudaSetDevice(rank))
    check(nccl.ncclCommInitRank(byref(comm), RANKS, unique_id, rank))
    check(cuda.cudaMalloc(byref(buffer), size))
    check(cuda.cudaMemcpy(buffer, values, size, TO_DEVICE))
    check(nccl.ncclAllReduce(buffer, buffer, COUNT, FLOAT32, SUM, comm, None))
    check(cuda.cudaMemcpy(values, buffer, size, TO_HOST))
    check(nccl.ncclCommDestroy(comm))
    return list(values)


version, unique_id = c_int(), UniqueId()
check(nccl.ncclGetVersion(byref(version)))
check(nccl.ncclGetUniqueId(byref(unique_id)))
with ThreadPoolExecutor(RANKS) as pool:
    results = list(pool.map(run_rank, range(RANKS)))
if results != [[3.0 * i for i in range(COUNT)]] * RANKS:
    sys.exit(f"wrong sums: {results}")
print(f"version {version.value}")
