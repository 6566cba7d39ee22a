import json
from pathlib import Path
from typing import Any

import pytest
from ranks import Team, torchrun

from nunacoll import Communicator

torch = pytest.importorskip("torch")

HERE = Path(__file__).parent


def data(seed: int, dtype: Any, *shape: int) -> Any:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_sums_round_once_and_in_place(team: Team, name: str) -> None:
    inputs = [data(rank, getattr(torch, name), 4, 576) for rank in range(3)]
    expected = (inputs[0].float() + inputs[1].float() + inputs[2].float()).to(inputs[0].dtype)
    team.run(lambda comm: comm.all_reduce(inputs[comm.rank][:], inputs[comm.rank]))
    for result in inputs:
        assert torch.equal(result.view(torch.uint8), expected.view(torch.uint8))


def test_the_fused_operation_against_float64(team: Team) -> None:
    inputs = [data(rank, torch.bfloat16, 2, 3, 2880) for rank in range(3)]
    residual, weight = data(7, torch.bfloat16, 2, 3, 2880), data(8, torch.bfloat16, 2880)
    total = sum(x.float() for x in inputs).bfloat16() + residual
    y = torch.nn.functional.rms_norm(total.double(), [2880], weight.double(), 1e-5)

    def work(comm: Communicator) -> None:
        x, kept = inputs[comm.rank].clone(), residual.clone()
        out, _ = comm.all_reduce_rmsnorm(x, kept, weight, 1e-5, out=x, residual_out=kept)
        assert out is x
        assert torch.equal(kept, total)
        torch.testing.assert_close(x.double(), y, rtol=2**-8, atol=0)

        for given in None, torch.tensor([0.05]):
            out, _, scale = comm.all_reduce_rmsnorm_fp8(
                inputs[comm.rank], residual, weight, 1e-5, given
            )
            assert out.dtype == torch.float8_e4m3fn
            per_token = y.abs().amax(-1, keepdim=True).float() / 448
            torch.testing.assert_close(scale, per_token if given is None else given)
            torch.testing.assert_close(out.double() * scale, y, rtol=2**-4, atol=2**-10)

    team.run(work)


def half(*shape: int) -> Any:
    return torch.ones(shape, dtype=torch.float16)


@pytest.mark.parametrize(
    ("error", "words", "misuse"),
    [
        (ValueError, "on meta, but .* on cpu", lambda c: c.all_reduce(half(2).to("meta"))),
        (ValueError, r"strides \(1, 3\)", lambda c: c.all_reduce(half(2, 3).T)),
        (ValueError, "contiguous", lambda c: c.all_reduce(half(1).expand(4))),
        (TypeError, "dense", lambda c: c.all_reduce(half(2).to_sparse())),
        (TypeError, "dtype bool", lambda c: c.all_reduce(half(2).bool())),
        (TypeError, "out has dtype bfloat16", lambda c: c.all_reduce(half(2), half(2).bfloat16())),
        (ValueError, "lazy view", lambda c: c.all_gather(half(2).cfloat().conj())),
        (ValueError, "gradient", lambda c: c.all_reduce(half(2), half(2).requires_grad_())),
        (ValueError, "weight has 4", lambda c: c.all_reduce_rmsnorm(half(8), half(8), half(4), 1)),
        (ValueError, "multiple of 8", lambda c: c.all_reduce_rmsnorm(*map(half, [4] * 3), 1)),
    ],
)
def test_misuse_is_named(team: Team, error: Any, words: str, misuse: Any) -> None:
    with pytest.raises(error, match=words):
        misuse(team.comms[0])


def test_operators_meet_torchs_own_checks() -> None:
    with Team(1, "cpu") as team:
        name, ops = team.comms[0].name, torch.ops.nunacoll
        x, weight = data(0, torch.bfloat16, 16, 6).T, data(1, torch.bfloat16, 16)
        for op in ops.all_reduce, ops.all_gather, ops.reduce_scatter, ops.all_to_all, ops.broadcast:
            torch.library.opcheck(op, (x, name))
        torch.library.opcheck(ops.all_reduce_rmsnorm, (x, x, weight, name, 1e-5))
        for scale in None, torch.ones(1):
            arguments = x, x, weight, name, 1e-5, scale
            torch.library.opcheck(
                ops.all_reduce_rmsnorm_fp8, arguments, test_utils="test_faketensor"
            )
        with pytest.raises(ValueError, match="no communicator 'other'"):
            ops.all_reduce(x, "other")


def test_process_groups_and_torch_compile() -> None:
    result = torchrun(HERE / "compiled_rank.py")
    assert result.returncode == 0
    assert result.stdout.count("compiled and exact") == 2


def test_a_real_model_gives_the_unsharded_tokens(tmp_path: Path) -> None:
    pytest.importorskip("transformers")
    saved = tmp_path / "results.json"
    example = HERE.parents[1] / "examples/tensor_parallel.py"
    assert torchrun(example, "--tokens", 16, "--json", saved).returncode == 0
    results = json.loads(saved.read_text())
    assert len(set(results["unsharded"])) > 5
    assert results["nunacoll"]["tokens"] == results["unsharded"]
