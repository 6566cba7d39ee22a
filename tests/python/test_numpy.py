import copy
import gc
import os
import pickle
import threading
from functools import reduce
from typing import Any

import numpy as np
import pytest
from ranks import Team

import nunacoll
from nunacoll import Communicator

OPS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def data(rank: int, dtype: str = "float32", shape: tuple[int, ...] = (6, 35)) -> Any:
    return (np.random.default_rng(rank).random(shape) * 30).astype(dtype)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "dtype",
    ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"],
)
def test_reductions_go_in_rank_order(team: Team, dtype: str, op: Any) -> None:
    wide = "float32" if dtype == "float16" else dtype
    expected = reduce(OPS[op], [data(rank, dtype).astype(wide) for rank in range(3)]).astype(dtype)
    for result in team.run(lambda comm: comm.all_reduce(data(comm.rank, dtype), op=op)):
        np.testing.assert_array_equal(result, expected, strict=True)
    parts = team.run(lambda comm: comm.reduce_scatter(data(comm.rank, dtype), op=op))
    np.testing.assert_array_equal(np.concatenate(parts), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool", "complex128"])
def test_moves_take_any_plain_type(team: Team, dtype: str) -> None:
    inputs = [data(rank, dtype) for rank in range(3)]

    def work(comm: Communicator) -> None:
        x, mine = inputs[comm.rank], slice(2 * comm.rank, 2 * comm.rank + 2)
        np.testing.assert_array_equal(comm.all_gather(x), np.concatenate(inputs), strict=True)
        exchanged = np.concatenate([other[mine] for other in inputs])
        np.testing.assert_array_equal(comm.all_to_all(x), exchanged, strict=True)
        np.testing.assert_array_equal(comm.broadcast(x, root=2), inputs[2], strict=True)

    team.run(work)


def test_in_place_scalars_and_nothing(team: Team) -> None:
    def work(comm: Communicator) -> None:
        before = comm.calls["all_reduce"]
        whole = np.full((3, 2), comm.rank + 1.0)
        row = whole[1]
        assert comm.all_reduce(row, row, "avg") is row
        assert whole[1].tolist() == [2, 2]
        whole[comm.rank] = 10 * comm.rank
        comm.all_gather(whole[comm.rank], whole)
        assert whole[:, 0].tolist() == [0, 10, 20]
        assert comm.calls["all_reduce"] == before + 1
        assert comm.all_gather(np.array(comm.rank)).tolist() == [0, 1, 2]
        assert comm.all_reduce(np.empty((0, 4))).shape == (0, 4)
        comm.barrier()

    team.run(work)


def read_only() -> Any:
    array = data(0)
    array.flags.writeable = False
    return array


SHARED = data(0)
MISUSES = [
    (TypeError, "not list", lambda comm: comm.all_reduce([1.0])),
    (TypeError, "dtype int16", lambda comm: comm.all_reduce(data(0, "int16"))),
    (TypeError, "not plain native", lambda comm: comm.all_reduce(data(0, ">f4"))),
    (TypeError, "not plain native", lambda comm: comm.all_gather(data(0, "object"))),
    (TypeError, "out has dtype int32", lambda comm: comm.all_reduce(data(0), data(0, "int32"))),
    (ValueError, "x must be contiguous", lambda comm: comm.all_reduce(data(0).T)),
    (ValueError, "out must be contiguous", lambda comm: comm.all_reduce(data(0), data(0)[::-1])),
    (ValueError, "out is read-only", lambda comm: comm.all_reduce(data(0), read_only())),
    (ValueError, "read-only", lambda comm: comm.all_reduce(x := read_only(), x)),
    (ValueError, "must have 630", lambda comm: comm.all_gather(data(0), data(0))),
    (ValueError, "multiple of the 3 ranks", lambda comm: comm.reduce_scatter(data(0)[:4])),
    (ValueError, "multiple of the 3 ranks", lambda comm: comm.all_to_all(np.array(1))),
    (ValueError, "op is 'mean'", lambda comm: comm.all_reduce(data(0), op="mean")),
    (ValueError, "root", lambda comm: comm.broadcast(data(0), root=3)),
    (ValueError, "root is 4294967296", lambda comm: comm.broadcast(data(0), root=2**32)),
    (ValueError, "overlap", lambda comm: comm.all_reduce(SHARED[:4], SHARED[1:5])),
    (TypeError, "float16 or bfloat16", lambda comm: comm.all_reduce_rmsnorm(*[SHARED] * 3, 1e-5)),
    (TypeError, "another process", pickle.dumps),
]


@pytest.mark.parametrize(("error", "words", "misuse"), MISUSES)
def test_misuse_is_named_and_harms_nothing(team: Team, error: Any, words: str, misuse: Any) -> None:
    with pytest.raises(error, match=words):
        misuse(team.comms[0])
    assert team.run(lambda comm: comm.all_reduce(np.ones(1))[0]) == [3, 3, 3]


def test_bad_ways_to_join() -> None:
    unique_id = nunacoll.get_unique_id()
    with pytest.raises(ValueError, match="unique_id"):
        Communicator(b"short", 0, 1)
    with pytest.raises(ValueError, match="device is 'tpu'"):
        Communicator(unique_id, 0, 1, device="tpu")
    with pytest.raises(ValueError, match="rank"):
        Communicator(unique_id, 2, 2, device="cpu")
    with pytest.raises(ValueError, match="ALGO"):
        Communicator(unique_id, 0, 1, device="cpu", settings="ALGO=magic")
    with pytest.raises(nunacoll.Error, match="rank 1") as caught:
        Communicator(unique_id, 0, 2, device="cpu", timeout=0.2)
    assert caught.value.status == "timeout"


def test_split(team: Team) -> None:
    def work(comm: Communicator) -> Any:
        child = comm.split(None if comm.rank == 1 else 5, key=-comm.rank)
        return child and child.all_gather(np.array(comm.rank)).tolist()

    assert team.run(work) == [[2, 0], None, [2, 0]]


def test_ranks_that_disagree_hear_of_it() -> None:
    def work(comm: Communicator) -> None:
        with pytest.raises(nunacoll.Error, match=r"all-reduce of [45]"):
            comm.all_reduce(np.ones(4 + comm.rank))
        with pytest.raises(nunacoll.Error):
            comm.check()

    with Team(2, "cpu") as team:
        team.run(work)


def test_abort_reaches_a_waiting_call() -> None:
    with Team(2, "cpu") as team:
        threading.Timer(0.1, team.comms[0].abort).start()
        with pytest.raises(nunacoll.Error, match="aborted"):
            team.comms[0].barrier()


def test_closing_and_dropping_free_everything() -> None:
    def make() -> Communicator:
        return Communicator(nunacoll.get_unique_id(), 0, 1, device="cpu")

    with make() as comm:
        assert copy.deepcopy([comm])[0] is comm
    comm.close()
    with pytest.raises(nunacoll.Error, match="closed"):
        comm.all_reduce(np.ones(1))

    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    Team(2, "cpu").pool.shutdown()
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == descriptors
