"""Starts Plait or PyTorch on a workload, as a user would."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from workload import CLIP, LEARNING_RATE, Result, Workload, read_result

STRATEGIES = ["dp", "tp", "pp"]
ENGINES = ["plait", "eager", "compiled"]

PYTORCH_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Huge pages spare PyTorch most of the page faults that its large tensors take in every step.
    "THP_MEM_ALLOC_ENABLE": "1",
}


def plait_command(strategy: str, work: Workload) -> list[str]:
    micro_batch = {
        "dp": work.batch // work.ranks,
        "tp": work.batch,
        "pp": work.pipeline_micro_batch,
    }[strategy]
    command = f"""
        plait train --model . --from-scratch --data tokens.jsonl --no-shuffle --no-pack
        --steps {work.steps} --batch {work.batch} --micro-batch {micro_batch} --seq {work.seq}
        --lr {LEARNING_RATE} --lr-schedule constant --clip {CLIP} --precision {work.precision}
        --device {work.device} --devices {work.ranks} --threads 1 --{strategy} {work.ranks}
        --out run --no-save"""
    return command.split() + (["--schedule", "zero-bubble"] if strategy == "pp" else [])


def pytorch_command(strategy: str, engine: str, work: Workload) -> list[str]:
    torchrun = f"-m torch.distributed.run --standalone --nproc-per-node {work.ranks}"
    script = str(Path(__file__).with_name("pytorch_rank.py"))
    arguments = [strategy, engine, json.dumps(dataclasses.asdict(work))]
    return [sys.executable, *torchrun.split(), "--local-addr", "127.0.0.1", script, *arguments]


def measure(strategy: str, engine: str, work: Workload) -> Result | None:
    """Runs one row. If it fails, shows its output and returns nothing."""
    if engine == "plait":
        command, variables = plait_command(strategy, work), os.environ
    else:
        command, variables = pytorch_command(strategy, engine, work), os.environ | PYTORCH_VARIABLES

    with tempfile.TemporaryDirectory(prefix="plait-bench-") as name:
        folder = Path(name)
        work.write_inputs(folder)
        run = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if run.returncode != 0:
            print(f"{run.stdout}{run.stderr}bench: exit status {run.returncode}", file=sys.stderr)
            return None
        return read_result(folder / "run/metrics.jsonl")
