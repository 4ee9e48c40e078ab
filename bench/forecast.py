"""Sets the planner's forecasts against measured steps, over a dozen layouts of two CPU ranks.

A shared machine's speed changes within seconds, by more than the forecasts err. So each run's
forecast rests on rates measured just before it. A round runs every layout once, in an order of its
own, and the table has the rounds' medians.
"""

import argparse
import dataclasses
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from rows import plait_command, run_row
from table import Ratio, print_markdown, print_ratios
from workload import Workload, summarize

Round = dict[str, Any]  # the chosen plan's flags, and each layout's figures

# The constants in src/plan/tuning.cpp were set on the first, so the second is the test.
SHAPES = {
    "tuning": Workload(
        "cpu", "fp32", 2, 5, 8, 1, seq=128, layers=4, embed=256, heads=4, vocab=8192
    ),
    "held-out": Workload(
        "cpu", "fp32", 2, 5, 8, 1, seq=96, layers=3, embed=384, heads=6, vocab=5003
    ),
}
ROUNDS = 3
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
CHOSEN = ""  # no flags: the planner's own choice


def describe_machine() -> str:
    command = ["plait", "doctor", "--quick", "--device=cpu", "--threads=1"]
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as cache:
        subprocess.run(["env", f"PLAIT_CACHE={cache}", *command], check=True)
        (file,) = Path(cache, "machines").iterdir()
        return file.read_text()


def best_plan(work: Workload, flags: str, machine: str) -> dict[str, Any]:
    _, _, *arguments = plait_command(work, flags)
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
        work.write_inputs(Path(folder))
        Path(folder, "machine.toml").write_text(machine)
        command = ["plait", "plan", "--json", "--cluster", "machine.toml", *arguments]
        answer = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
    return dict(json.loads(answer)["plans"][0])


def run_round(work: Workload, earlier: list[Round]) -> Round | None:
    """The first round decides the chosen plan, which all rounds then run."""
    if earlier:
        chosen = earlier[0]["chosen"]
    else:
        chosen = " ".join(best_plan(work, CHOSEN, describe_machine())["flags"])

    results = {}
    for flags in random.Random(len(earlier)).sample([*LAYOUTS, chosen], len(LAYOUTS) + 1):
        print(f"bench: round {len(earlier) + 1}, {flags}", file=sys.stderr)
        plan = best_plan(work, flags, describe_machine())
        metrics = run_row(plait_command(work, flags), work, {})
        if metrics is None:
            return None
        result = summarize(metrics)
        peaks = max(plan["peak_bytes"]), result.peak_bytes
        results[flags] = [plan["step_seconds"], result.step_seconds, *peaks]
    return {"chosen": chosen, "results": results}


def print_rounds(work: Workload, rounds: list[Round], with_targets: bool) -> None:
    print("\n## Forecast and measured\n")
    print(f"GPT-2 with {work.layers} layers of {work.embed} and {work.vocab:,} words, in fp32.")
    print(f"Two CPU ranks of one thread. A step: {work.batch} x {work.seq} tokens.")
    print(f"Rounds: {len(rounds)}.")

    rows = [["layout", "forecast s", "measured s", "error", "forecast MiB", "measured MiB"]]
    times, errors = [], []
    for flags in [*LAYOUTS, rounds[0]["chosen"]]:
        figures = zip(*(each["results"][flags] for each in rounds), strict=True)
        forecast, measured, *peaks = map(statistics.median, figures)
        times.append(measured)
        errors.append(forecast / measured - 1)

        name = flags if flags in LAYOUTS else f"chosen: {flags}"
        sizes = [f"{peak / 2**20:.0f}" for peak in peaks]
        rows.append([name, f"{forecast:.3f}", f"{measured:.3f}", f"{errors[-1]:+.0%}", *sizes])

    print_markdown(rows)
    found = [
        Ratio("1 - the mean error of the step's time", 1 - statistics.mean(map(abs, errors)), 0.9),
        Ratio(
            "the chosen plan's speed over the fastest layout's", min(times) / times[-1], 1 / 1.05
        ),
    ]
    print_ratios(found, with_targets)


def measure(work: Workload, count: int, log: Path | None = None) -> list[Round] | None:
    """Adds `count` rounds to those in `log`, or returns nothing if a row fails."""
    rounds = json.loads(log.read_text()) if log and log.exists() else []
    for _ in range(count):
        if not (new := run_round(work, rounds)):
            return None
        rounds.append(new)
        if log:
            log.write_text(json.dumps(rounds))
    return rounds


def forecast_table(smaller: dict[str, int]) -> bool:
    """Says whether every row ran. `smaller` overrides the model's sizes."""
    work = dataclasses.replace(SHAPES["held-out"], **smaller)
    rounds = measure(work, 1 if smaller else ROUNDS)
    if rounds:
        print_rounds(work, rounds, with_targets=not smaller)
    return bool(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="held-out")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="to add to those in the log")
    parser.add_argument("--log", type=Path, help="keeps the rounds, so that they can run in parts")
    arguments = parser.parse_args()

    rounds = measure(SHAPES[arguments.shape], arguments.rounds, arguments.log)
    if not rounds:
        sys.exit("bench: there is no complete round")
    print_rounds(SHAPES[arguments.shape], rounds, with_targets=True)


if __name__ == "__main__":
    main()
