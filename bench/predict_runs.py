#!/usr/bin/env python3
"""Forecasts published training runs with Plait's compiler and simulator.

Prints CSV with id,step_seconds,peak_memory_gib for every row. The measured columns are never used
for that; where the file has them, the error by source goes to stderr. docs/planning.md lists the
columns.
"""

from __future__ import annotations

import argparse
import csv
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from frameworks import USUAL, fitted_constants
from published_runs import Run, RunError, Simulator, read_runs


def predict(run: Run, simulator: Simulator, fitted: dict) -> tuple[float, float]:
    numbers = {**USUAL, **fitted.get(run.framework.name, {})}
    answer = simulator.ask(run.question(numbers, {}))
    return answer["seconds"], run.peak_gib(answer["memory"])


def report_errors(errors: dict[str, list[float]]) -> None:
    if errors:
        errors["all"] = [error for some in errors.values() for error in some]
    for source, some in errors.items():
        mean = statistics.mean(some)
        print(f"{source}: {len(some)} runs, mean step-time error {mean:.1%}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, metavar="RUNS.csv")
    try:
        runs = read_runs(parser.parse_args().runs)
    except RunError as error:
        parser.error(str(error))

    fitted = fitted_constants()
    errors = defaultdict(list)
    status = 0
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["id", "step_seconds", "peak_memory_gib"])
    with Simulator() as simulator:
        for run in runs:
            for caveat in run.caveats():
                print(f"{run.id}: {caveat}", file=sys.stderr)
            try:
                seconds, gibibytes = predict(run, simulator, fitted)
            except RunError as error:
                print(f"{run.id}: {error}", file=sys.stderr)
                table.writerow([run.id, "", ""])
                status = 2
                continue
            table.writerow([run.id, f"{seconds:.6g}", f"{gibibytes:.4g}"])
            if measured := run.measured("step_seconds"):
                errors[run.word("source")].append(abs(seconds / measured - 1))
    report_errors(errors)
    return status


if __name__ == "__main__":
    sys.exit(main())
