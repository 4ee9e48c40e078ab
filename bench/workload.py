"""The job that every row of a table runs, and what a row measures."""

import json
import random
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

Metrics = dict[str, Any]  # a row of metrics.jsonl

LEARNING_RATE = 1e-4
CLIP = 1.0
WARM_UP_STEPS = 2  # torch.compile works in the first, and DDP rebuilds its buckets in the second


def read_metrics(run: Path) -> list[Metrics]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@dataclass(frozen=True)
class Workload:
    """GPT-2 124M, unless sizes are given."""

    device: str
    precision: str
    ranks: int
    steps: int  # with the warm-up
    batch: int  # sequences in a step, over all ranks
    pipeline_micro_batch: int
    seq: int
    layers: int = 12
    embed: int = 768
    heads: int = 12
    vocab: int = 50257
    family: str = "gpt2"  # or "llama" or "qwen2", which have the sizes below too
    kv_heads: int = 0
    mlp: int = 0

    def alone(self) -> Self:
        """One rank with the same work as each has here."""
        return replace(self, ranks=1, batch=self.batch // self.ranks)

    def with_small_blocks(self) -> Self:
        return replace(self, kv_heads=1, mlp=3 * self.embed)

    def shrunk(self, smaller: dict[str, Any]) -> Self:
        """A toy of these sizes, if there are any."""
        return replace(self, **smaller).with_small_blocks() if smaller else self

    def block_weights(self) -> int:
        """Those in matrices."""
        if self.family == "gpt2":
            return 12 * self.embed**2
        keys = self.embed // self.heads * self.kv_heads
        return self.embed * (2 * self.embed + 2 * keys + 3 * self.mlp)

    def block_flops(self) -> int:
        """For one token, forward and backward. Causal attention counts as half of the square."""
        return 6 * (self.block_weights() + self.seq * self.embed)

    def head_flops(self) -> int:
        return 6 * self.vocab * self.embed

    def step_flops(self) -> int:
        return self.batch * self.seq * (self.layers * self.block_flops() + self.head_flops())

    def config(self) -> dict[str, Any]:
        shared = {
            "model_type": self.family,
            "vocab_size": self.vocab,
            "bos_token_id": self.vocab - 1,
            "eos_token_id": self.vocab - 1,
        }
        if self.family == "gpt2":
            return shared | {
                "architectures": ["GPT2LMHeadModel"],
                "n_layer": self.layers,
                "n_embd": self.embed,
                "n_head": self.heads,
                "n_positions": max(self.seq, 1024),
                "attn_pdrop": 0.0,
                "embd_pdrop": 0.0,
                "resid_pdrop": 0.0,
            }
        return shared | {
            "architectures": [f"{self.family.capitalize()}ForCausalLM"],
            "num_hidden_layers": self.layers,
            "hidden_size": self.embed,
            "intermediate_size": self.mlp,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "max_position_embeddings": max(self.seq, 1024),
            "tie_word_embeddings": True,
        }

    def write_inputs(self, folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(self.config()))

        generator = random.Random(0)
        with (folder / "tokens.jsonl").open("w") as file:
            for _ in range(self.steps * self.batch):
                tokens = generator.choices(range(self.vocab), k=self.seq)
                print(json.dumps({"input_ids": tokens}), file=file)


@dataclass(frozen=True)
class Model:
    title: str
    sizes: dict[str, Any]  # a workload's fields


MODELS = {
    "gpt2": Model("GPT-2 124M", {}),
    "smollm2": Model(
        "SmolLM2-135M's shape",
        dict(family="llama", layers=30, embed=576, heads=9, kv_heads=3, mlp=1536, vocab=49152),
    ),
    "qwen": Model(
        "Qwen2.5-1.5B's shape",
        dict(family="qwen2", layers=28, embed=1536, heads=12, kv_heads=2, mlp=8960, vocab=151936),
    ),
}


@dataclass(frozen=True)
class Result:
    step_seconds: float  # the median after the warm-up
    peak_bytes: int  # of the rank that holds most
    loss: float  # of the last step
    least_seconds: float  # of the fastest step


def summarize(rows: list[Metrics]) -> Result:
    """PyTorch's ranks write the same rows as Plait, so one reader judges both."""
    seconds = [row["step_seconds"] for row in rows[WARM_UP_STEPS:]]
    return Result(
        step_seconds=statistics.median(seconds),
        peak_bytes=max(max(row["peak_bytes"]) for row in rows),
        loss=rows[-1]["loss"],
        least_seconds=min(seconds),
    )
