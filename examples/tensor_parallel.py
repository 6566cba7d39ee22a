"""Tensor-parallel decoding of a Llama-shaped Hugging Face model on CPU ranks, beside gloo.

    torchrun --nproc-per-node 2 examples/tensor_parallel.py

Each rank holds a share of the attention heads, the MLP and the vocabulary. A token takes two
all-reduces a layer and one all-gather. Exits with 1 unless the tokens are the unsharded model's.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import linear, pad, scaled_dot_product_attention, silu
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb
from transformers.utils.logging import disable_progress_bar

import nunacoll


class Collectives:
    """One library's two calls, in place, with the time that each takes."""

    def __init__(
        self, reduce: Callable[[Tensor], object], gather: Callable[[Tensor, Tensor], object]
    ) -> None:
        self.reduce, self.gather = reduce, gather
        self.seconds: list[float] = []

    def timed(self, call: Callable[..., object], *tensors: Tensor) -> Tensor:
        start = time.perf_counter()
        call(*tensors)
        self.seconds.append(time.perf_counter() - start)
        return tensors[-1]

    def all_reduce(self, x: Tensor) -> Tensor:
        return self.timed(self.reduce, x)

    def all_gather(self, x: Tensor) -> Tensor:
        return self.timed(self.gather, x, x.new_empty(len(x) * dist.get_world_size()))


def share(count: int) -> Tensor:
    """This rank's indices among `count`. Shares differ by at most one."""
    return torch.arange(count).tensor_split(dist.get_world_size())[dist.get_rank()]


class LayerShard:
    def __init__(self, layer: Any, config: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.norms = layer.input_layernorm, layer.post_attention_layernorm
        self.head_size = attention.head_dim

        # A key head whose query heads lie on two ranks is computed on both.
        heads = share(config.num_attention_heads)
        per_key = config.num_attention_heads // config.num_key_value_heads
        key_heads, self.key_of_head = (heads // per_key).unique(return_inverse=True)
        rows, key_rows = (
            (chosen[:, None] * self.head_size + torch.arange(self.head_size)).flatten()
            for chosen in (heads, key_heads)
        )
        self.qkv = torch.cat(
            [
                attention.q_proj.weight[rows],
                attention.k_proj.weight[key_rows],
                attention.v_proj.weight[key_rows],
            ]
        )
        self.qkv_heads = [len(heads), len(key_heads), len(key_heads)]
        self.output = attention.o_proj.weight[:, rows]

        neurons = share(config.intermediate_size)
        self.gate_up = torch.cat([mlp.gate_proj.weight[neurons], mlp.up_proj.weight[neurons]])
        self.down = mlp.down_proj.weight[:, neurons]

    def attend(self, x: Tensor, rotation: tuple[Tensor, Tensor], cache: list[Tensor]) -> Tensor:
        heads = linear(self.norms[0](x), self.qkv).unflatten(-1, (-1, self.head_size))
        queries, keys, values = heads.transpose(1, 2).split(self.qkv_heads, dim=1)
        queries, keys = apply_rotary_pos_emb(queries, keys, *rotation)
        new = torch.stack([keys, values])[:, :, self.key_of_head]
        is_prompt = not cache
        cache[:] = [torch.cat([*cache, new], dim=-2)]
        mixed = scaled_dot_product_attention(queries, cache[0][0], cache[0][1], is_causal=is_prompt)
        return linear(mixed.transpose(1, 2).flatten(2), self.output)

    def feed_forward(self, x: Tensor) -> Tensor:
        gate, up = linear(self.norms[1](x), self.gate_up).chunk(2, dim=-1)
        return linear(silu(gate) * up, self.down)


class ModelShard:
    def __init__(self, model: Any) -> None:
        config, body = model.config, model.model
        if config.model_type != "llama" or config.attention_bias or config.mlp_bias:
            sys.exit(f"this example shards Llama models without biases, not {config.model_type}")
        if dist.get_world_size() > config.num_attention_heads:
            sys.exit(f"the model has only {config.num_attention_heads} heads to share out")
        self.embed, self.rotary, self.norm = body.embed_tokens, body.rotary_emb, body.norm
        self.layers = [LayerShard(layer, config) for layer in body.layers]
        self.vocabulary = config.vocab_size
        head = pad(model.lm_head.weight, (0, 0, 0, -self.vocabulary % dist.get_world_size()))
        self.head = head[share(len(head))]

    def next_token(
        self, tokens: list[int], position: int, caches: list[list[Tensor]], peers: Collectives
    ) -> int:
        x = self.embed(torch.tensor([tokens]))
        rotation = self.rotary(x, position + torch.arange(len(tokens))[None])
        for layer, cache in zip(self.layers, caches, strict=True):
            x = x + peers.all_reduce(layer.attend(x, rotation, cache))
            x = x + peers.all_reduce(layer.feed_forward(x))
        logits = peers.all_gather(linear(self.norm(x[0, -1]), self.head))
        return int(logits[: self.vocabulary].argmax())


@dataclass
class Run:
    """Times are medians over the tokens after the first, in milliseconds per token."""

    tokens: list[int]
    total_ms: float
    collectives_ms: float  # the mean over the ranks, so it includes waiting for the slower one
    last_arrival_ms: float  # each call's shortest time on any rank: its cost with no such wait


def decode(
    shard: ModelShard, prompt: list[int], count: int, libraries: dict[str, Collectives]
) -> dict[str, Run]:
    """The libraries take turns at each token, so that both see the same machine."""
    caches: dict[str, list[list[Tensor]]] = {name: [[] for _ in shard.layers] for name in libraries}
    tokens: dict[str, list[int]] = {name: [] for name in libraries}
    seconds: dict[str, list[float]] = {name: [] for name in libraries}
    for step in range(count):
        for name, peers in libraries.items():
            new, position = (tokens[name][-1:], len(prompt) + step - 1) if step else (prompt, 0)
            start = time.perf_counter()
            tokens[name].append(shard.next_token(new, position, caches[name], peers))
            seconds[name].append(time.perf_counter() - start)

    runs = {}
    for name, peers in libraries.items():
        by_rank = [torch.empty(len(peers.seconds)) for _ in range(dist.get_world_size())]
        dist.all_gather(by_rank, torch.tensor(peers.seconds))
        calls = torch.stack(by_rank).unflatten(1, (count, -1))
        series = torch.tensor(seconds[name]), calls.mean(0).sum(-1), calls.amin(0).sum(-1)
        runs[name] = Run(tokens[name], *(1e3 * float(times[1:].median()) for times in series))
    return runs


def report(runs: dict[str, Run], expected: list[int]) -> None:
    print(f"\n{'ms per token':<14}{'total':>9}{'in collectives':>17}{'without waits':>16}  tokens")
    for name, run in runs.items():
        verdict = "as unsharded" if run.tokens == expected else "DIFFERENT"
        times = f"{run.total_ms:9.2f}{run.collectives_ms:17.2f}{run.last_arrival_ms:16.2f}"
        print(f"{name:<14}{times}  {verdict}")
    ours, gloo = runs["nunacoll"], runs["gloo"]
    print(
        f"{'speed-up':<14}{gloo.total_ms / ours.total_ms:8.2f}x"
        f"{gloo.collectives_ms / ours.collectives_ms:16.1f}x"
        f"{gloo.last_arrival_ms / ours.last_arrival_ms:15.1f}x"
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--prompt", default="The speed of light is")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--json", metavar="FILE", help="also save the results there")
    options = parser.parse_args()
    if options.tokens < 2 or not options.prompt:
        parser.error("there must be a prompt, and at least 2 tokens")
    if "RANK" not in os.environ:
        parser.error("start this with torchrun --nproc-per-node 2")
    return options


@torch.inference_mode()
def main() -> int:
    options = parse_options()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all ranks are on this machine
    dist.init_process_group("gloo")
    disable_progress_bar()
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    prompt = tokenizer.encode(options.prompt)

    gloo_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)  # its newer name
    with nunacoll.Communicator.from_process_group(device="cpu") as comm:
        libraries = {
            "nunacoll": Collectives(lambda x: comm.all_reduce(x, x), comm.all_gather),
            "gloo": Collectives(dist.all_reduce, lambda x, out: gloo_gather(out, x)),
        }
        runs = decode(ModelShard(model), prompt, options.tokens, libraries)
    dist.destroy_process_group()
    if comm.rank != 0:
        return 0

    model.generation_config.eos_token_id = None
    unsharded = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt)),
        max_new_tokens=options.tokens,
        do_sample=False,
    )
    expected = unsharded[0, len(prompt) :].tolist()
    print(options.prompt + tokenizer.decode(runs["nunacoll"].tokens))
    report(runs, expected)
    if options.json:
        with open(options.json, "w") as file:
            results = {name: asdict(run) for name, run in runs.items()}
            json.dump({"version": 1, "unsharded": expected, **results}, file)
    return 0 if runs["nunacoll"].tokens == expected else 1


if __name__ == "__main__":
    sys.exit(main())
