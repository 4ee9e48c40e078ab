"""Fine-tunes GPT-2 on WikiText-2 with three kinds of data parallelism, each beside its forecast."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from table import print_markdown
from workload import WARM_UP_STEPS, Result, read_metrics, summarize

MODEL = "openai-community/gpt2"
BATCH = 4
SEQ = 256


@dataclass(frozen=True)
class Way:
    name: str
    transport: str
    reduce: str
    over_tcp: bool
    published_seconds: int  # of its like on two TITAN RTX, in transformers' multi-GPU guide


WAYS = [
    Way("one process, with a parameter server", "threads", "parameter-server", False, 110),
    Way("DDP over shared memory", "mpi", "all-reduce", False, 101),
    Way("DDP over TCP", "mpi", "all-reduce", True, 131),
]


def tcp_launcher() -> list[str]:
    """An mpirun whose ranks talk through TCP, and which like them listens on loopback only."""
    loopback = Path(shutil.which("plait") or "").with_name("libplait_loopback.so")
    flags = """--allow-run-as-root -n 2 --oversubscribe --bind-to none
        --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"""
    return ["env", f"LD_PRELOAD={loopback}", "mpirun", *flags.split()]


def forecast_and_measure(way: Way, data: Path, steps: int, folder: Path) -> tuple[float, Result]:
    def run(*command: str) -> str:
        # The doctor's rates go to the cache, so each way has its own.
        variables = os.environ | {"PLAIT_CACHE": str(folder / "cache")}
        return subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, text=True, check=True
        ).stdout

    launcher = tcp_launcher() if way.over_tcp else []
    devices = f"--device cpu --devices 2 --threads 1 --transport {way.transport}".split()
    flags = f"""--model {MODEL} --steps {steps} --batch {BATCH} --seq {SEQ} --dropout 0 --no-save
        --dp 2 --micro-batch {BATCH // 2} --zero 0 --reduce {way.reduce}""".split()
    job = ["--data", str(data.resolve()), *flags, *devices]

    run(*launcher, "plait", "doctor", "--quick", *devices)
    (measured,) = (folder / "cache/machines").glob("*.toml")
    plan = json.loads(run("plait", "plan", "--json", "--cluster", str(measured), *job))["plans"][0]
    run(*launcher, "plait", "train", *job)
    return plan["step_seconds"], summarize(read_metrics(folder / "run"))


def transports_table(wikitext: Path, timed_steps: int) -> bool:
    """Says whether every row ran."""
    print("\n## GPT-2 124M on WikiText-2, by transport\n")
    data = wikitext / "wikitext2-valid.txt"
    if not data.exists():
        print(f"Skipped, as there is no {data}; give its folder with --wikitext.")
        return True
    print(f"Two CPU ranks of one thread, in fp32. A step: {BATCH} x {SEQ} tokens.", flush=True)

    found = []
    for way in WAYS:
        print(f"bench: running {way.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="plait-bench-") as name:
            try:
                steps = WARM_UP_STEPS + timed_steps
                found.append(forecast_and_measure(way, data, steps, Path(name)))
            except subprocess.CalledProcessError as error:
                print(f"{error.stderr}bench: exit status {error.returncode}", file=sys.stderr)
                return False

    rows = [["row", "forecast s", "measured s", "error", "relative", "published", "last loss"]]
    for way, (forecast, result) in zip(WAYS, found, strict=True):
        figures = [
            f"{forecast:.2f}",
            f"{result.step_seconds:.2f}",
            f"{forecast / result.step_seconds - 1:+.0%}",
            f"{result.step_seconds / found[1][1].step_seconds:.2f}",
            f"{way.published_seconds / WAYS[1].published_seconds:.2f}",
            f"{result.loss:.4f}",
        ]
        rows.append([way.name, *figures])
    print_markdown(rows)
    return True
