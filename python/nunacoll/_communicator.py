"""The communicator: checks each call's arrays, and hands their addresses to the library."""

from __future__ import annotations

import ctypes
import importlib
import itertools
import sys
import threading
import weakref
from typing import Any, Literal, TypeVar

from nunacoll import _joining, _library
from nunacoll._arrays import HOST, family_of, gathered_shape, place, scattered_shape, view_as
from nunacoll._library import DATATYPES, OPS, Error, c_integer, check, fail, lib

Array = TypeVar("Array")
Op = Literal["sum", "prod", "max", "min", "avg"]

_BYTES = DATATYPES["uint8"]
_FP8 = "float8_e4m3fn"

by_name: weakref.WeakValueDictionary[str, Communicator] = weakref.WeakValueDictionary()
_serials = itertools.count()


def _reduction(dtype: str, op: str) -> tuple[int, int]:
    if dtype not in DATATYPES:
        raise TypeError(f"x has dtype {dtype}, but reductions take {', '.join(DATATYPES)}")
    if op not in OPS:
        raise ValueError(f"op is {op!r}, but must be one of {', '.join(OPS)}")
    return DATATYPES[dtype], OPS[op]


def _moved(dtype: str, count: int, itemsize: int) -> tuple[int, int]:
    """Other types travel as bytes. Known ones keep their name, so that ranks compare it."""
    return (count, DATATYPES[dtype]) if dtype in DATATYPES else (count * itemsize, _BYTES)


class Communicator:
    """Joins ranks for collectives. Every rank makes the same calls, in the same order.

    Arrays are torch tensors, NumPy arrays, or objects with a `__cuda_array_interface__`. They must
    be contiguous and on `device`, and are never copied. A collective returns `out`, which it
    allocates if that is None. On a GPU it is queued on `stream`, by default torch's current one,
    and returns at once; on the CPU it returns when the result is ready.

    One thread at a time may use a communicator, except for `abort` and `check`.
    """

    rank: int
    nranks: int
    device: str
    name: str
    """Stands for this communicator in the torch.ops.nunacoll operators."""

    def __init__(
        self,
        unique_id: bytes,
        rank: int,
        nranks: int,
        *,
        device: object = None,
        timeout: float | None = None,
        settings: str | None = None,
    ) -> None:
        """Blocks until all ranks, which share one machine, have joined.

        `device` is "cpu", "cuda", "cuda:N" or a torch.device; None takes the current GPU if there
        is one. `timeout` is in seconds, and `settings` a list such as "ALGO=two-shot,LOG=info".
        """
        config = _joining.make_config(device, timeout, settings)
        self._adopt(_joining.by_unique_id(unique_id, rank, nranks, config))

    @classmethod
    def from_process_group(
        cls,
        group: Any = None,
        *,
        device: object = None,
        timeout: float | None = None,
        settings: str | None = None,
    ) -> Communicator:
        """Joins the ranks of a torch process group, by default the world, used only for set-up."""
        config = _joining.make_config(device, timeout, settings)
        return cls.__new__(cls)._adopt(_joining.by_process_group(group, config))

    @classmethod
    def from_nccl(
        cls, nccl_comm: int, *, timeout: float | None = None, settings: str | None = None
    ) -> Communicator:
        """Joins the ranks of an ncclComm_t, which must outlive this. They may span machines."""
        config = _joining.make_config(None, timeout, settings)
        config.device = -1
        return cls.__new__(cls)._adopt(_joining.by_nccl(nccl_comm, config))

    def _adopt(self, handle: int | None) -> Communicator:
        self._handle = handle
        self._destroy = weakref.finalize(self, lib.nunacoll_comm_destroy, handle)
        # Threads that are still in a call at exit must not lose the memory under them.
        self._destroy.atexit = False
        self._closing = threading.Lock()
        info = self._info()
        self.rank, self.nranks, self._device = info.rank, info.nranks, info.device
        self.device = place(self._device)
        # Compiled graphs are cached by their text, and their shapes depend on the rank count.
        self.name = f"comm{next(_serials)}-of-{self.nranks}"
        by_name[self.name] = self
        self._ops: Any = None
        if "torch" in sys.modules:
            self._ops = importlib.import_module("nunacoll.torch_ops")
        return self

    # ---- Lifetime and state ----

    def _open_handle(self) -> int:
        if self._handle is None:
            raise Error("the communicator is closed", "invalid usage")
        return self._handle

    def _info(self) -> _library.Info:
        info = _library.Info(ctypes.sizeof(_library.Info))
        check(lib.nunacoll_comm_get_info(self._open_handle(), info))
        return info

    @property
    def calls(self) -> dict[str, int]:
        """The calls accepted so far, by collective. Graph replays do not count."""
        return dict(zip(_library.COLLECTIVES, self._info().calls, strict=False))

    @property
    def mapping(self) -> str:
        """How peers are reached, such as "memfd", "vmm" or "nccl-window"."""
        return str(self._info().mapping.decode())

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Ranks of one colour form a communicator, ordered by key. A colour of None joins none."""
        color, key = -1 if color is None else c_integer("color", color), c_integer("key", key)
        child = ctypes.c_void_p()
        check(lib.nunacoll_comm_split(self._open_handle(), color, key, ctypes.byref(child), None))
        return Communicator.__new__(Communicator)._adopt(child.value) if child.value else None

    def check(self) -> None:
        """Raises the failure that ended the communicator, such as one in queued GPU work."""
        with self._closing:
            error = ctypes.c_int()
            check(lib.nunacoll_comm_get_async_error(self._open_handle(), ctypes.byref(error)))
            if error.value:
                fail(error.value, self._handle)

    def abort(self) -> None:
        """Ends this rank's running and queued calls, from any thread."""
        with self._closing:
            if self._handle is not None:
                check(lib.nunacoll_comm_abort(self._handle))

    def close(self) -> None:
        """Waits for this rank's queued calls and frees the communicator. Needs no other rank."""
        with self._closing:
            self._handle = None
        self._destroy()

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:  # queued calls may wait for peers that will never come
            self.abort()
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a communicator cannot be copied or sent to another process")

    def __deepcopy__(self, _memo: object) -> Communicator:
        return self  # so that modules which hold one can be copied

    def __repr__(self) -> str:
        return f"<nunacoll.Communicator, rank {self.rank} of {self.nranks} on {self.device}>"

    # ---- Collectives ----

    def _stream(self, array: object, stream: Any) -> int:
        if self._device == HOST:
            return 0
        if stream is None:
            return family_of(array, "x").stream(array, self._device)
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        if not isinstance(handle, int):
            raise TypeError(f"stream must be a torch or CuPy stream, or an int, not {stream!r}")
        return handle

    def all_reduce(
        self, x: Array, out: Array | None = None, op: Op = "sum", stream: object = None
    ) -> Array:
        """Reduces `x` over the ranks, in rank order. `out` may be `x`."""
        if self._ops and self._ops.is_compiling():
            return self._ops.trace("all_reduce", out, stream, x, self.name, op)  # type: ignore[no-any-return]
        family, device = family_of(x, "x"), self._device
        send, count, size, dtype, shape = family.view(x, "x", device, out is x)
        type_code, op_code = _reduction(dtype, op)
        result: Array = family.empty(x, shape, None) if out is None else out
        recv = send if out is x else view_as(result, "out", device, True, count, dtype, size)
        queue = self._open_handle(), self._stream(x, stream)
        check(lib.nunacoll_all_reduce(send, recv, count, type_code, op_code, *queue))
        return result

    def all_gather(self, x: Array, out: Array | None = None, stream: object = None) -> Array:
        """Joins the ranks' `x` along the first dimension. `x` may be this rank's part of `out`."""
        if self._ops and self._ops.is_compiling():
            return self._ops.trace("all_gather", out, stream, x, self.name)  # type: ignore[no-any-return]
        family, device, nranks = family_of(x, "x"), self._device, self.nranks
        send, count, size, dtype, shape = family.view(x, "x", device, False)
        result: Array = family.empty(x, gathered_shape(shape, nranks), None) if out is None else out
        recv = view_as(result, "out", device, True, count * nranks, dtype, size)
        queue = self._open_handle(), self._stream(x, stream)
        check(lib.nunacoll_all_gather(send, recv, *_moved(dtype, count, size), *queue))
        return result

    def reduce_scatter(
        self, x: Array, out: Array | None = None, op: Op = "sum", stream: object = None
    ) -> Array:
        """Reduces `x` and keeps this rank's part of the first dimension, which `out` may be."""
        if self._ops and self._ops.is_compiling():
            return self._ops.trace("reduce_scatter", out, stream, x, self.name, op)  # type: ignore[no-any-return]
        family, device = family_of(x, "x"), self._device
        send, count, size, dtype, shape = family.view(x, "x", device, False)
        type_code, op_code = _reduction(dtype, op)
        shape, count = scattered_shape(shape, self.nranks), count // self.nranks
        result: Array = family.empty(x, shape, None) if out is None else out
        recv = view_as(result, "out", device, True, count, dtype, size)
        queue = self._open_handle(), self._stream(x, stream)
        check(lib.nunacoll_reduce_scatter(send, recv, count, type_code, op_code, *queue))
        return result

    def all_to_all(self, x: Array, out: Array | None = None, stream: object = None) -> Array:
        """Part j of rank i's first dimension becomes part i of rank j's. `out` may be `x`."""
        if self._ops and self._ops.is_compiling():
            return self._ops.trace("all_to_all", out, stream, x, self.name)  # type: ignore[no-any-return]
        family, device = family_of(x, "x"), self._device
        send, count, size, dtype, shape = family.view(x, "x", device, False)
        scattered_shape(shape, self.nranks)
        result: Array = family.empty(x, shape, None) if out is None else out
        recv = view_as(result, "out", device, True, count, dtype, size)
        queue = self._open_handle(), self._stream(x, stream)
        part = _moved(dtype, count // self.nranks, size)
        check(lib.nunacoll_all_to_all(send, recv, *part, *queue))
        return result

    def broadcast(
        self, x: Array, out: Array | None = None, root: int = 0, stream: object = None
    ) -> Array:
        """Gives every rank the root's `x`. `out` may be `x`."""
        if self._ops and self._ops.is_compiling():
            return self._ops.trace("broadcast", out, stream, x, self.name, root)  # type: ignore[no-any-return]
        family, device, root = family_of(x, "x"), self._device, c_integer("root", root)
        send, count, size, dtype, shape = family.view(x, "x", device, False)
        result: Array = family.empty(x, shape, None) if out is None else out
        recv = view_as(result, "out", device, True, count, dtype, size)
        queue = self._open_handle(), self._stream(x, stream)
        check(lib.nunacoll_broadcast(send, recv, *_moved(dtype, count, size), root, *queue))
        return result

    def barrier(self, stream: object = None) -> None:
        """Completes only after every rank has reached it. On a GPU it holds up the stream alone."""
        if stream is None and self._device != HOST:
            torch = sys.modules.get("torch")
            stream = torch.cuda.current_stream(self._device) if torch and torch.version.cuda else 0
        check(lib.nunacoll_barrier(self._open_handle(), self._stream(None, stream)))

    # ---- The fused operation ----

    def all_reduce_rmsnorm(
        self,
        x: Array,
        residual: Array,
        weight: Array,
        eps: float,
        *,
        out: Array | None = None,
        residual_out: Array | None = None,
        stream: object = None,
    ) -> tuple[Array, Array]:
        """Returns RMSNorm(r) * weight and r, where r is `residual` plus the sum of the ranks' `x`.

        The dtype is float16 or bfloat16, and the last dimension a multiple of 8. `out` may be `x`,
        and `residual_out` may be `residual`.
        """
        if self._ops and self._ops.is_compiling():
            arguments = x, residual, weight, self.name, eps
            return self._ops.trace_fused(arguments, (out, residual_out), stream)  # type: ignore[no-any-return]
        outputs = out, residual_out
        return self._fused(x, residual, weight, eps, outputs, _library.QUANT_NONE, None, stream)[:2]

    def all_reduce_rmsnorm_fp8(
        self,
        x: Array,
        residual: Array,
        weight: Array,
        eps: float,
        scale: Array | None = None,
        *,
        out: Array | None = None,
        residual_out: Array | None = None,
        scale_out: Array | None = None,
        stream: object = None,
    ) -> tuple[Array, Array, Array]:
        """As all_reduce_rmsnorm, but divides the first result by a scale, into float8_e4m3fn.

        `scale` is one float32. Without it each row gets its own. The scales are the third result.
        """
        if scale is not None and scale_out is not None:
            raise ValueError("scale_out is for per-token scales, so it cannot go with scale")
        if self._ops and self._ops.is_compiling():
            arguments = x, residual, weight, self.name, eps, scale
            return self._ops.trace_fused(arguments, (out, residual_out, scale_out), stream)  # type: ignore[no-any-return]
        quant = _library.QUANT_FP8_PER_TOKEN if scale is None else _library.QUANT_FP8_STATIC
        scales = scale_out if scale is None else scale
        return self._fused(x, residual, weight, eps, (out, residual_out), quant, scales, stream)

    def _fused(
        self,
        x: Any,
        residual: Any,
        weight: Any,
        eps: float,
        outputs: tuple[Any, Any],
        quant: int,
        scale: Any,
        stream: object,
    ) -> tuple[Any, Any, Any]:
        family, device = family_of(x, "x"), self._device
        send, count, size, dtype, shape = family.view(x, "x", device, False)
        if dtype not in ("float16", "bfloat16"):
            raise TypeError(f"x has dtype {dtype}, but must have float16 or bfloat16")
        if not len(shape) or not shape[-1]:
            raise ValueError(f"x has shape {tuple(shape)}, but its last dimension must hold a row")
        hidden, rows = shape[-1], count // shape[-1]

        out, residual_out = outputs
        out = family.empty(x, shape, _FP8 if quant else None) if out is None else out
        residual_out = family.empty(x, shape, None) if residual_out is None else residual_out
        recv = view_as(out, "out", device, True, count, *((_FP8, 1) if quant else (dtype, size)))
        scale_address = None
        if quant == _library.QUANT_FP8_STATIC:
            scale_address = view_as(scale, "scale", device, False, 1, "float32", 4)
        elif quant:
            scale = family.empty(x, (*shape[:-1], 1), "float32") if scale is None else scale
            scale_address = view_as(scale, "scale_out", device, True, rows, "float32", 4)
        norm = _library.RmsNorm(
            ctypes.sizeof(_library.RmsNorm),
            view_as(residual, "residual", device, False, count, dtype, size),
            view_as(residual_out, "residual_out", device, True, count, dtype, size),
            view_as(weight, "weight", device, False, hidden, dtype, size),
            scale_address,
            eps,
            quant,
        )
        queue = self._open_handle(), self._stream(x, stream)
        type_code = DATATYPES[dtype]
        check(lib.nunacoll_all_reduce_rmsnorm(send, recv, rows, hidden, type_code, norm, *queue))
        return out, residual_out, scale
