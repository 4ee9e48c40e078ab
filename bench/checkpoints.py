"""Measures for how long a checkpoint holds training up, in the background and when waited for."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rows import plait_command
from table import print_markdown
from workload import Workload

STEPS, SAVE_EVERY = 7, 2
TARGET = 0.1


def stall_seconds(work: Workload, flags: str) -> float | None:
    saving = f"--dp {work.ranks} --save-every {SAVE_EVERY} --keep 1 {flags}"
    command = [word for word in plait_command(work, saving) if word != "--no-save"]
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
        work.write_inputs(Path(folder))
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if found := re.search(r"held training up for (\S+) s", run.stderr):
        return float(found[1])
    print(f"{run.stderr}bench: exit status {run.returncode}", file=sys.stderr)
    return None


def checkpoint_table(smaller: dict[str, int]) -> bool:
    """Says whether both rows ran. `smaller` overrides the model's sizes."""
    print("\n## Checkpoints\n")
    print("GPT-2 124M with AdamW on two CPU ranks. The mean of three checkpoints.", flush=True)

    work = Workload("cpu", "fp32", 2, STEPS, 4, 1, **{"seq": 256} | smaller)
    blocking, background = (stall_seconds(work, flags) for flags in ("--blocking-saves", ""))
    if blocking is None or background is None:
        return False
    print_markdown(
        [
            ["s held up, blocking", "in the background", "ratio", "target"],
            [f"{blocking:.3g}", f"{background:.3g}", f"{background / blocking:.3f}", f"< {TARGET}"],
        ]
    )
    return True
