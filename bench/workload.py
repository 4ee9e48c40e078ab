"""The job that every row of a table runs, and what a row measures."""

import json
import random
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Metrics = dict[str, Any]  # a row of metrics.jsonl

LEARNING_RATE = 1e-4
CLIP = 1.0
WARM_UP_STEPS = 2  # torch.compile works in the first, and DDP rebuilds its buckets in the second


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

    def block_flops(self) -> int:
        """For one token, forward and backward. Causal attention counts as half of the square."""
        return 6 * (12 * self.embed**2 + self.seq * self.embed)

    def head_flops(self) -> int:
        return 6 * self.vocab * self.embed

    def step_flops(self) -> int:
        return self.batch * self.seq * (self.layers * self.block_flops() + self.head_flops())

    def write_inputs(self, folder: Path) -> None:
        config = {
            "architectures": ["GPT2LMHeadModel"],
            "model_type": "gpt2",
            "n_layer": self.layers,
            "n_embd": self.embed,
            "n_head": self.heads,
            "vocab_size": self.vocab,
            "bos_token_id": self.vocab - 1,
            "eos_token_id": self.vocab - 1,
            "attn_pdrop": 0.0,
            "embd_pdrop": 0.0,
            "resid_pdrop": 0.0,
        }
        (folder / "config.json").write_text(json.dumps(config))

        generator = random.Random(0)
        with (folder / "tokens.jsonl").open("w") as file:
            for _ in range(self.steps * self.batch):
                tokens = generator.choices(range(self.vocab), k=self.seq)
                print(json.dumps({"input_ids": tokens}), file=file)


@dataclass(frozen=True)
class Result:
    step_seconds: float  # the median after the warm-up
    peak_bytes: int  # of the rank that holds most
    loss: float  # of the last step


def summarize(rows: list[Metrics]) -> Result:
    """PyTorch's ranks write the same rows as Plait, so one reader judges both."""
    return Result(
        step_seconds=statistics.median(row["step_seconds"] for row in rows[WARM_UP_STEPS:]),
        peak_bytes=max(max(row["peak_bytes"]) for row in rows),
        loss=rows[-1]["loss"],
    )
