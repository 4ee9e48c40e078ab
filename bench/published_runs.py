"""Turns a row of a table of published runs into a question for the simulator."""

from __future__ import annotations

import csv
import json
import math
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from frameworks import Framework, find_framework

ROOT = Path(__file__).resolve().parent.parent
GIB = 2**30

# What the allocator's reserve, CUDA and NCCL add to PyTorch's tensors, as nvidia-smi sees it.
RESERVE_SHARE = 0.5  # of the activations
MOST_RESERVE_GIB = 10.0
PROCESS_GIB = 6.0

LINKS = {"nvlink": "nvlink", "nvswitch": "nvlink", "pcie-no-p2p": "pcie-no-p2p"}


class RunError(Exception):
    """A row that cannot be forecast."""


class Run:
    def __init__(self, row: Mapping[str, str | None]) -> None:
        self.row = {key.strip().lower(): (cell or "").strip() for key, cell in row.items() if key}
        self.id = self.word("id")
        self.flags = self.word("flags").split(";")

        # BigScience's fork of Megatron-DeepSpeed has a pipeline engine and kernels of its own.
        fork = "bigscience-" if self.word("source") == "bigscience" else ""
        self.framework: Framework = find_framework(fork + self.word("framework"))

    def word(self, column: str) -> str:
        return self.row.get(column, "")

    def count(self, column: str, default: int | None = None) -> int:
        if not self.word(column) and default is not None:
            return default
        try:
            return int(float(self.word(column)))
        except (ValueError, OverflowError):
            raise RunError(f"{column} is '{self.word(column)}'; it must be a number") from None

    def measured(self, column: str) -> float | None:
        try:
            return float(self.word(column))
        except ValueError:
            return None

    def degree(self, column: str) -> int:
        if column == "dp" and not self.word("dp"):
            return max(self.count("gpus", 1) // math.prod(map(self.degree, ("tp", "pp", "cp"))), 1)
        return max(self.count(column, 1), 1)

    def caveats(self) -> list[str]:
        """What the forecast has to assume."""
        caveats = []
        if self.framework.name != self.word("framework") and self.word("source") != "bigscience":
            caveats.append(f"{self.word('framework')} is taken as {self.framework.name}")
        elif not self.framework.fitted:
            caveats.append(f"the framework '{self.framework.name}' is taken as plain PyTorch")
        if self.word("precision") not in ("fp32", "fp16", "bf16"):
            caveats.append(f"the precision '{self.word('precision')}' is taken as bf16")
        return caveats

    @property
    def recompute(self) -> str:
        return self.word("recompute") or "none"

    @property
    def recomputes_only_attention(self) -> bool:
        """Megatron's meaning of "selective"."""
        others = {"per_op_recompute", "some_layers_recomputed"}
        return self.recompute == "selective" and not others & set(self.flags)

    @property
    def link(self) -> str:
        """Empty for the GPU's usual one. Plain copies go at PCIe's rate even with no P2P."""
        return "pcie" if "memcpy" in self.word("notes") else LINKS.get(self.word("intra_link"), "")

    def config(self) -> dict[str, Any]:
        vocab, family = self.count("vocab"), self.word("family")
        if self.framework.pads_vocabulary:
            vocab += -vocab % (128 * self.degree("tp"))
        is_gated = family.startswith(("llama", "qwen", "mistral"))
        return {
            "model_type": ("qwen2" if family == "qwen2" else "llama") if is_gated else "gpt2",
            "num_hidden_layers": self.count("layers"),
            "hidden_size": self.count("hidden"),
            "num_attention_heads": self.count("heads"),
            "num_key_value_heads": self.count("kv_heads", self.count("heads")),
            "intermediate_size" if is_gated else "n_inner": self.ffn(),
            "vocab_size": vocab,
            "max_position_embeddings": self.count("seq"),
        }

    def ffn(self) -> int:
        return self.count("ffn", 4 * self.count("hidden"))

    def stage_layers(self) -> list[int]:
        """These frameworks count layers, and do not weigh the head."""
        stages = self.degree("pp") * self.degree("virtual_stages")
        ends = 1 if "embedding_is_a_stage_layer" in self.flags else 0
        each, more = divmod(self.count("layers") + 2 * ends, stages)
        counts = [each + (stage < more) for stage in range(stages)]
        counts[0] -= ends
        counts[-1] -= ends
        return counts if each > 0 else []

    def job(self) -> dict[str, Any]:
        """All that decides the compiled program."""
        mesh = {axis: self.degree(axis) for axis in ("dp", "tp", "pp", "cp")}
        rows = math.ceil(self.count("global_batch") / mesh["dp"])
        micro_batch = max(min(self.count("micro_batch", rows), rows), 1)
        micro_batches = math.ceil(rows / micro_batch)

        # In a pipeline FSDP keeps the gathered weights, and reduces once a step.
        zero = self.count("zero", 0)
        per_node = self.count("gpus_per_node", 8) // mesh["tp"]
        is_hybrid = "hsdp" in self.flags and per_node > 1 and mesh["dp"] % per_node == 0
        return {
            **mesh,
            "config": self.config(),
            "precision": self.word("precision")
            if self.word("precision") in ("fp32", "fp16")
            else "bf16",
            "overlaps_dp": self.framework.overlaps_dp,
            "dropout": self.framework.dropout,
            "seq": self.count("seq"),
            "micro_batch": micro_batch,
            "micro_batches": micro_batches,
            "rows": rows / micro_batches,
            "sequence_parallel": self.count("sequence_parallel", 0) == 1,
            "virtual_stages": self.degree("virtual_stages"),
            "stage_layers": self.stage_layers(),
            "zero": min(zero, 1) if mesh["pp"] > 1 else zero,
            "shard_group": per_node if is_hybrid else 0,
            "recompute": "none" if self.recomputes_only_attention else self.recompute,
        }

    def repeated_products(self, unknown: float) -> float:
        """The share of a layer's matmuls that selective recomputation repeats."""
        if self.recompute != "selective" or self.recomputes_only_attention:
            return 0.0
        notes = self.word("notes")
        if "recompute-" not in notes:
            return unknown

        width = self.count("hidden")
        qkv = width * (1 + 2 * self.count("kv_heads", 1) / self.count("heads"))
        repeated = 2 * self.ffn() * ("recompute-ffn" in notes)
        repeated += qkv * ("recompute-att" in notes or "recompute-qkv" in notes)
        return repeated / (3 * self.ffn() + qkv + width)

    def question(self, numbers: Mapping[str, float], overrides: Mapping[str, float]) -> dict:
        """`numbers` are the framework's, and `overrides` replace constants of src/plan."""
        framework = self.framework
        gpus = math.prod(self.degree(axis) for axis in ("dp", "tp", "pp", "cp"))
        per_node = min(self.count("gpus_per_node", 8), gpus)

        constants = {name: numbers[name] for name in ("passes", "logit_bytes", "launch_seconds")}
        constants["head_rows"] = 8192 if framework.chunks_logits else 1e9
        if "compiled" in self.word("notes"):
            constants["passes"] = numbers["compiled_passes"]
        if self.word("inter_gbps_per_node"):
            constants["network_rate"] = self.count("inter_gbps_per_node") * 1e9 / 8

        # Megatron began to hide its backward sums when it gained sequence parallelism.
        job = self.job()
        is_split = job["sequence_parallel"]
        habits = {
            **vars(framework),
            **numbers,
            "fused_attention": self.word("attention") != "plain",
            "repeats_attention": self.recomputes_only_attention,
            "repeats_whole_layer": framework.repeats_whole_layer and self.recompute == "full",
            "repeated_products": self.repeated_products(numbers["repeated_products"]),
            "overlaps_tp": is_split and framework.scatters_messages,
            "message_parts": job["tp"] if framework.scatters_messages and not is_split else 1,
            "tp_exposed": 0.5 if "tp_overlap" in self.flags else 1.0,
        }
        return {
            "run": job,
            "cluster": f"{math.ceil(gpus / per_node)}x{per_node}x{self.word('gpu')}",
            "link": self.link,
            "constants": {**constants, **overrides},
            "habits": habits,
        }

    def peak_gib(self, memory: Mapping[str, int]) -> float:
        """From the bytes by kind of Plait's program, on the first stage."""
        framework = self.framework
        activations = memory["activations"]
        if self.word("attention") == "plain":
            job = self.job()
            layers_held = self.count("layers") * min(job["micro_batches"] / job["pp"], 1)
            scores = job["micro_batch"] * self.count("heads") / job["tp"] * job["seq"] ** 2
            activations += 5 * scores * (layers_held if self.recompute == "none" else 1)

        is_narrow = self.word("precision") != "fp32"
        state = memory["optimizer"] * (framework.state_bytes / 12 if is_narrow else 1)
        gradients = memory["gradients"] * (framework.gradient_bytes / 4 if is_narrow else 1)
        if "fp32 gradient buffer" in self.word("notes"):
            gradients += memory["gradients"]
        reserve = min(RESERVE_SHARE * activations / GIB, MOST_RESERVE_GIB)
        return (memory["weights"] + gradients + state + activations) / GIB + reserve + PROCESS_GIB


def read_runs(path: Path) -> list[Run]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            runs = [Run(row) for row in csv.DictReader(file)]
    except (OSError, UnicodeError, csv.Error) as error:
        raise RunError(f"cannot read {path}: {error}") from None
    if runs and "id" not in runs[0].row:
        raise RunError(f"{path} has no column 'id'; give a comma-separated file with a header")
    return [run for run in runs if any(run.row.values())]


class Simulator:
    """The helper program, which compiles and simulates each run."""

    def __init__(self, keep_programs: bool = False) -> None:
        helper = shutil.which("simulate_runs")
        command = [helper] if helper else [str(ROOT / "run"), "exec", "sh", "-c", BUILD_AND_RUN]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)
        self.keep_programs = keep_programs

    def __enter__(self) -> Simulator:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def ask(self, question: dict) -> dict:
        try:
            line = json.dumps({**question, "keep": self.keep_programs})
            print(line, file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline())
        except (BrokenPipeError, json.JSONDecodeError):
            sys.exit("simulate_runs ended without an answer; the cause is above")
        if "error" in answer:
            raise RunError(answer["error"])
        return answer


# `./run exec` puts the build folder's bin/ first on PATH.
BUILD_AND_RUN = (
    'cmake --build "${PATH%%/bin:*}" --target simulate_runs >&2 </dev/null && exec simulate_runs'
)
