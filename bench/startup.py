"""Times `plait train` from its start to that of its first step."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rows import layout_flags, plait_command
from table import print_markdown
from workload import Workload

PRETRAINED = "openai-community/gpt2"
TARGET_SECONDS = 3


def seconds_to_first_step(command: list[str], folder: Path, out: str) -> float | None:
    """The step's own time is taken off that at which its row appears. None if the run fails."""
    metrics = folder / out / "metrics.jsonl"
    log = folder / "log"
    command = [out if word == "run" else word for word in command]
    start = time.perf_counter()
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=folder, stdout=file, stderr=file) as run,
    ):
        while run.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.01)
        seen = time.perf_counter()
    if run.returncode != 0:
        print(f"{log.read_text()}bench: exit status {run.returncode}", file=sys.stderr)
        return None
    return seen - start - float(json.loads(metrics.read_text())["step_seconds"])


def startup_table(smaller: dict[str, int]) -> bool:
    """Says whether every row ran. With `smaller` sizes, nothing is downloaded."""
    print("\n## Start-up\n")
    print("GPT-2 124M on 2 CPU ranks. Each row is a second run, with the caches full.", flush=True)

    work = Workload("cpu", "fp32", 2, 1, 2, 1, **{"seq": 256} | smaller)
    fresh = plait_command(work, layout_flags("dp", work))
    commands = {"from scratch": fresh}
    if not smaller:
        words = [word for word in fresh if word != "--from-scratch"]
        commands[PRETRAINED] = [PRETRAINED if word == "." else word for word in words]

    rows = [["weights", "s to the first step", "target"]]
    for name, command in commands.items():
        print(f"bench: starting {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
            work.write_inputs(Path(folder))
            _, seconds = (seconds_to_first_step(command, Path(folder), out) for out in "ab")
        if seconds is None:
            rows.append([name, "failed", ""])
            continue
        verdict = "met" if seconds < TARGET_SECONDS else "MISSED"
        rows.append([name, f"{seconds:.2f}", f"under {TARGET_SECONDS}, {verdict}"])
    print_markdown(rows)
    return all(row[1] != "failed" for row in rows)
