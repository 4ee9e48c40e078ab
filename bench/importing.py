"""GPT-2 as it is built in, beside the same model imported through torch.export."""

import dataclasses
import statistics
import sys
import tempfile

from rows import layout_flags, plait_command, run_row
from workload import WARM_UP_STEPS, Workload

TARGET = 1.10  # of the built-in model's time
ROUNDS = 2  # of both rows in turn, so that a drift in the machine's speed meets both


def import_table(sizes: dict[str, int]) -> bool:
    """Returns whether both rows ran."""
    work = Workload("cpu", "fp32", 1, WARM_UP_STEPS + 3, batch=2, pipeline_micro_batch=1, seq=256)
    work = dataclasses.replace(work, **sizes)
    seconds: dict[str, list[float]] = {"built in": [], "imported": []}
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as cache:
        for _ in range(ROUNDS):
            for name, flag in zip(seconds, ["", "--import"], strict=True):
                print(f"bench: running GPT-2, {name}", file=sys.stderr)
                command = plait_command(work, f"{layout_flags('dp', work)} {flag}")
                metrics = run_row(command, work, {"PLAIT_CACHE": cache})
                if not metrics:
                    return False
                seconds[name] += [row["step_seconds"] for row in metrics[WARM_UP_STEPS:]]

    built_in, imported = map(statistics.median, seconds.values())
    print(f"\n## Imported GPT-2 in {work.precision}\n")
    print(f"One {work.device} rank. A step: {work.batch} x {work.seq} tokens.\n")
    print("| built in | imported | ratio | at most |\n| --- | --- | --- | --- |")
    print(f"| {built_in:.2f} s | {imported:.2f} s | {imported / built_in:.2f} | {TARGET:.2f} |")
    return True
