"""Sets the planner's forecasts against measured steps, over a dozen layouts of two CPU ranks."""

import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from rows import plait_command, run_row
from table import Ratio, print_markdown, print_ratios
from workload import Workload, summarize

WORK = Workload("cpu", "fp32", 2, 6, 8, 1, seq=256, layers=6, embed=384, heads=6, vocab=16384)
LAYOUTS = [
    "--dp 2 --micro-batch 4 --zero 0",
    "--dp 2 --micro-batch 1 --zero 0",
    "--dp 2 --micro-batch 4 --zero 1",
    "--dp 2 --micro-batch 2 --zero 3",
    "--dp 2 --micro-batch 4 --zero 0 --recompute full",
    "--dp 2 --micro-batch 4 --zero 3 --tile 8",
    "--tp 2 --micro-batch 8 --sequence-parallel=false",
    "--tp 2 --micro-batch 2 --sequence-parallel",
    "--cp 2 --micro-batch 8",
    "--pp 2 --micro-batch 1 --schedule zero-bubble",
    "--pp 2 --micro-batch 2 --schedule gpipe",
    "--pp 2 --micro-batch 4 --schedule naive",
]


def best_plan(work: Workload, flags: str) -> dict[str, Any]:
    _, _, *arguments = plait_command(work, flags)
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
        work.write_inputs(Path(folder))
        answer = subprocess.check_output(
            ["plait", "plan", "--json", *arguments], cwd=folder, stderr=subprocess.DEVNULL
        )
    return dict(json.loads(answer)["plans"][0])


def forecast_table(smaller: dict[str, int]) -> bool:
    """Says whether every row ran. `smaller` overrides the model's sizes."""
    work = dataclasses.replace(WORK, **smaller)
    print("\n## Forecast and measured\n")
    print(f"GPT-2 with {work.layers} layers of {work.embed} and {work.vocab:,} words, in fp32.")
    print(f"Two CPU ranks of one thread. A step: {work.batch} x {work.seq} tokens.", flush=True)
    subprocess.run(["plait", "doctor", "--quick", "--device=cpu", "--threads=1"], check=True)

    rows = [["layout", "forecast s", "measured s", "error", "forecast MiB", "measured MiB"]]
    times, errors = [], []
    for flags in [*LAYOUTS, ""]:
        print(f"bench: running {flags or 'the best plan'}", file=sys.stderr)
        plan = best_plan(work, flags)
        metrics = run_row(plait_command(work, flags), work, {})
        if metrics is None:
            return False

        result = summarize(metrics)
        times.append(result.step_seconds)
        errors.append(plan["step_seconds"] / result.step_seconds - 1)
        seconds = [f"{value:.3f}" for value in (plan["step_seconds"], result.step_seconds)]
        sizes = [f"{value >> 20}" for value in (max(plan["peak_bytes"]), result.peak_bytes)]
        name = flags or "chosen: " + " ".join(plan["flags"])
        rows.append([name, *seconds, f"{errors[-1]:+.0%}", *sizes])

    print_markdown(rows)
    found = [
        Ratio("1 - the mean error of the step's time", 1 - statistics.mean(map(abs, errors)), 0.9),
        Ratio(
            "the chosen plan's speed over the fastest layout's", min(times) / times[-1], 1 / 1.05
        ),
    ]
    print_ratios(found, with_targets=not smaller)
    return True
