"""Jobs as users bring them to one GPU, with dropout and rows of many lengths."""

import argparse
import json
import random
import statistics
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch.nn.functional import pad

from pytorch_strategies import model_at_best_settings
from rows import run_row
from table import print_markdown
from workload import CLIP, LEARNING_RATE, WARM_UP_STEPS, summarize

Row = dict[str, Any]
NO_LABEL = -100
COMPILE_MODES = {"eager": None, "compiled": "default", "graphed": "reduce-overhead"}


@dataclass(frozen=True)
class Job:
    title: str
    config: dict[str, Any]
    auto_class: str
    batch: int
    lengths: tuple[int, int]  # the least and the most tokens of a row
    target_lengths: tuple[int, int] | None = None
    precision: str = "bf16"
    flags: str = ""
    steps: int = 0  # with the warm-up

    def shrunk(self) -> Self:
        config = self.config | {"num_hidden_layers": 1, "hidden_size": 24, "vocab_size": 257}
        targets = self.target_lengths and (3, 5)
        return replace(self, config=config, batch=2, lengths=(5, 9), target_lengths=targets)

    def rows(self) -> list[Row]:
        draw = random.Random(0)

        def tokens(lengths: tuple[int, int]) -> list[int]:
            return draw.choices(range(2, self.config["vocab_size"]), k=draw.randint(*lengths))

        def row() -> Row:
            if self.target_lengths:
                return {"input_ids": tokens(self.lengths), "labels": tokens(self.target_lengths)}
            label = {"label": draw.randrange(2)} if "id2label" in self.config else {}
            return {"input_ids": tokens(self.lengths), **label}

        return [row() for _ in range(self.steps * self.batch)]

    def write_inputs(self, folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(self.config))
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in self.rows()))


_GPT2 = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "vocab_size": 50257}
_BERT = {
    "model_type": "bert",
    "architectures": ["BertForSequenceClassification"],
    "id2label": {"0": "no", "1": "yes"},
    "vocab_size": 30522,
}
_T5 = {
    "model_type": "t5",
    "d_model": 768,
    "d_ff": 3072,
    "num_heads": 12,
    "num_layers": 12,
    "decoder_start_token_id": 0,
    "vocab_size": 32128,
}
JOBS = [
    Job("GPT-2 124M", _GPT2, "CausalLM", 16, (300, 512)),
    Job("GPT-2 124M, imported", _GPT2, "CausalLM", 16, (300, 512), flags="--import"),
    Job("GPT-2 124M in fp32", _GPT2, "CausalLM", 16, (300, 512), precision="fp32"),
    Job("BERT base, as a classifier", _BERT, "SequenceClassification", 32, (40, 256)),
    Job("T5 base", _T5, "Seq2SeqLM", 16, (400, 512), (100, 128)),
]


def plait_seconds(job: Job, device: str) -> float | None:
    command = f"""
        plait train --model . --from-scratch --data rows.jsonl --no-shuffle --no-pack
        --steps {job.steps} --batch {job.batch} --micro-batch {job.batch} --seq {job.lengths[1]}
        --lr {LEARNING_RATE} --clip {CLIP} --precision {job.precision} --device {device}
        --devices 1 --out run --no-save {job.flags}"""
    metrics = run_row(command.split(), job, {})
    return summarize(metrics).step_seconds if metrics else None


def padded_batches(job: Job, device: str) -> list[dict[str, torch.Tensor]]:
    """All have one shape, so that `torch.compile` works once."""
    rows = job.rows()

    def column(key: str, length: int, filler: int) -> torch.Tensor:
        own = (torch.tensor(row[key]) for row in rows)
        return torch.stack([pad(x, (0, length - len(x)), value=filler) for x in own])

    tokens = column("input_ids", job.lengths[1], 0)
    if job.target_lengths:
        labels = column("labels", job.target_lengths[1], NO_LABEL)
    elif "label" in rows[0]:
        labels = torch.tensor([row["label"] for row in rows])
    else:
        labels = tokens.masked_fill(tokens == 0, NO_LABEL)
    parts = zip(tokens.to(device).split(job.batch), labels.to(device).split(job.batch), strict=True)
    return [{"input_ids": x, "attention_mask": x != 0, "labels": y} for x, y in parts]


def pytorch_seconds(job: Job, device: str, peer: str) -> float:
    model = model_at_best_settings(job.config, job.auto_class, device)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    mode = COMPILE_MODES[peer]
    forward = torch.compile(model, dynamic=False, mode=mode) if mode else model

    seconds = []
    for batch in padded_batches(job, device):
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=job.precision == "bf16"):
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for the device
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP_STEPS:])


def jobs_table(device: str, arguments: argparse.Namespace) -> bool:
    """Says whether all rows ran."""
    peers = [engine for engine in COMPILE_MODES if engine in arguments.engine]
    times: dict[str, list[float]] = {}  # of the peers, by the job without Plait's flags
    table = [["job", "rows", "tokens in a row", "Plait: ms/step", *peers]]
    for listed in JOBS:
        job = listed.shrunk() if arguments.tiny else listed
        job = replace(job, steps=WARM_UP_STEPS + (arguments.steps or 30))
        print(f"bench: running {job.title}", file=sys.stderr)
        if (own := plait_seconds(job, device)) is None:
            return False

        key = repr(replace(job, title="", flags=""))
        if key not in times:
            times[key] = [pytorch_seconds(job, device, peer) for peer in peers]
        spans = (span for span in (job.lengths, job.target_lengths) if span)
        lengths = ", then ".join(f"{least} to {most}" for least, most in spans)
        cells = [f"{1000 * seconds:.1f}" for seconds in (own, *times[key])]
        table.append([job.title, str(job.batch), lengths, *cells])
        print(f"bench: {', '.join(cells)} ms", file=sys.stderr)

    print(f"\n## Jobs with dropout and padding on {device}\n")
    print_markdown(table)
    return True
