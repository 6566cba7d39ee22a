"""One rank under torchrun: joins through process groups, and compiles a function of collectives."""

from typing import Any

import pytest
import torch
import torch.distributed as dist

import nunacoll

dist.init_process_group("gloo")
comm = nunacoll.Communicator.from_process_group(device=torch.device("cpu"))
assert (comm.rank, comm.nranks, comm.device) == (dist.get_rank(), 2, "cpu")

only_last = dist.new_group([1])
if comm.rank == 1:
    assert nunacoll.Communicator.from_process_group(only_last, device="cpu").nranks == 1
else:
    with pytest.raises(ValueError, match="not in the process group"):
        nunacoll.Communicator.from_process_group(only_last, device="cpu")


def layer(x: Any, residual: Any, weight: Any) -> tuple[Any, ...]:
    doubled = x * 2
    comm.all_reduce(doubled, doubled)
    normed, _ = comm.all_reduce_rmsnorm(doubled + 1, residual, weight, 1e-5, residual_out=residual)
    small, _, scales = comm.all_reduce_rmsnorm_fp8(x, residual, weight, 1e-5)
    part = comm.reduce_scatter(comm.all_to_all(x), op="max")
    return doubled, normed, small.float(), scales, comm.all_gather(part), comm.broadcast(x, root=1)


compiled = torch.compile(layer, fullgraph=True, dynamic=True)
torch.manual_seed(comm.rank)
for rows in 4, 6:
    x, residual, weight = (
        torch.randint(-8, 8, shape).bfloat16() for shape in [(rows, 64), (rows, 64), (64,)]
    )
    residual_copy, by_gloo = residual.clone(), x * 2
    dist.all_reduce(by_gloo)
    eager = layer(x, residual, weight)
    before = sum(comm.calls.values())
    results = compiled(x, residual_copy, weight)
    assert sum(comm.calls.values()) == before + 7
    assert torch.equal(results[0], by_gloo)
    torch.testing.assert_close((*results, residual_copy), (*eager, residual), rtol=0, atol=0)


def used_unevenly(x: Any, y: Any) -> Any:
    """Left to itself, the compiler drops rank 0's first call, and moves rank 1's to the end."""
    first, second = comm.all_reduce(x), comm.all_reduce(y)
    third = comm.all_reduce(second)
    return (third, comm.all_reduce(first if comm.rank else x))


with torch.no_grad():
    third, last = torch.compile(used_unevenly, fullgraph=True)(torch.ones(4), torch.full([4], 5.0))
assert (third.tolist(), last.tolist()) == ([20] * 4, [3] * 4)

print("compiled and exact")
dist.destroy_process_group()
