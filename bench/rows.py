"""Starts Plait or PyTorch on a workload, as a user would."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from workload import CLIP, LEARNING_RATE, Metrics, Result, Workload, read_metrics, summarize

WHOLE_REPLICAS = ["dp", "zero1"]  # for which the shares of the matmul rate are reported
STRATEGIES = ["single", *WHOLE_REPLICAS, "zero", "tp", "pp"]
ENGINES = ["plait", "eager", "compiled", "graphed", "trainer", "deepspeed"]

PYTORCH_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Huge pages spare PyTorch most of the page faults that its large tensors take in every step.
    "THP_MEM_ALLOC_ENABLE": "1",
}


def layout_flags(strategy: str, work: Workload) -> str:
    """The planner is left to choose only what saves memory, of which a row needs nothing."""
    replicas = f"--dp {work.ranks} --micro-batch {work.batch // work.ranks}"
    return {
        "single": f"{replicas} --zero 0",
        "dp": f"{replicas} --zero 0",
        "zero1": f"{replicas} --zero 1",
        "zero": f"{replicas} --zero 3",
        "tp": f"--tp {work.ranks} --micro-batch {work.batch} --sequence-parallel=false",
        "pp": f"--pp {work.ranks} --micro-batch {work.pipeline_micro_batch} --schedule zero-bubble",
    }[strategy]


def plait_command(work: Workload, flags: str) -> list[str]:
    command = f"""
        plait train --model . --from-scratch --data tokens.jsonl --no-shuffle --no-pack
        --steps {work.steps} --batch {work.batch} --seq {work.seq}
        --lr {LEARNING_RATE} --lr-schedule constant --clip {CLIP} --precision {work.precision}
        --device {work.device} --devices {work.ranks} --threads 1 --out run --no-save"""
    return [*command.split(), *flags.split()]


def pytorch_command(strategy: str, engine: str, work: Workload) -> list[str]:
    torchrun = f"-m torch.distributed.run --standalone --nproc-per-node {work.ranks}"
    script = str(Path(__file__).with_name("pytorch_rank.py"))
    arguments = [strategy, engine, json.dumps(dataclasses.asdict(work))]
    return [sys.executable, *torchrun.split(), "--local-addr", "127.0.0.1", script, *arguments]


def can_run(strategy: str, engine: str, work: Workload) -> bool:
    if engine == "plait":
        return True
    if engine == "graphed":  # compiled, and replayed as CUDA graphs
        return strategy == "dp" and work.device == "cuda"
    if engine == "trainer":
        return strategy == "dp" and find_spec("accelerate") is not None
    if engine == "deepspeed":
        return strategy == "zero" and find_spec("deepspeed") is not None
    return strategy != "single"


class HasInputs(Protocol):
    def write_inputs(self, folder: Path) -> None: ...


def run_row(command: list[str], work: HasInputs, variables: dict[str, str]) -> list[Metrics] | None:
    """Runs one row. If it fails, shows its output and returns nothing."""
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as name:
        folder = Path(name)
        work.write_inputs(folder)
        run = subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
        )
        if run.returncode != 0:
            print(f"{run.stdout}{run.stderr}bench: exit status {run.returncode}", file=sys.stderr)
            return None
        return read_metrics(folder / "run")


def measure(strategy: str, engine: str, work: Workload) -> Result | None:
    if strategy == "single":
        work = work.alone()
    if engine == "plait":
        metrics = run_row(plait_command(work, layout_flags(strategy, work)), work, {})
    else:
        metrics = run_row(pytorch_command(strategy, engine, work), work, PYTORCH_VARIABLES)
    return summarize(metrics) if metrics else None
