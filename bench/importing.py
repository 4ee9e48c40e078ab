"""Models as they are built in, beside the same ones imported through torch.export."""

import dataclasses
import statistics
import sys
import tempfile

from rows import layout_flags, plait_command, run_row
from workload import MODELS, WARM_UP_STEPS, Workload

TARGET = 1.10  # of the built-in model's time
ROUNDS = 2  # of both rows in turn, so that a drift in the machine's speed meets both


def step_seconds(title: str, work: Workload) -> list[float] | None:
    """The medians as it is built in and as it is imported. Nothing if a run fails."""
    seconds: dict[str, list[float]] = {"built in": [], "imported": []}
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as cache:
        for _ in range(ROUNDS):
            for name, flag in zip(seconds, ["", "--import"], strict=True):
                print(f"bench: running {title}, {name}", file=sys.stderr)
                command = plait_command(work, f"{layout_flags('dp', work)} {flag}")
                metrics = run_row(command, work, {"PLAIT_CACHE": cache})
                if not metrics:
                    return None
                seconds[name] += [row["step_seconds"] for row in metrics[WARM_UP_STEPS:]]
    return list(map(statistics.median, seconds.values()))


def import_table(smaller: dict[str, int]) -> bool:
    """Returns whether all rows ran."""
    job = Workload("cpu", "fp32", 1, WARM_UP_STEPS + 3, batch=2, pipeline_micro_batch=1, seq=256)
    lines = []
    for model in (MODELS["gpt2"], MODELS["smollm2"]):
        work = dataclasses.replace(job, **model.sizes).shrunk(smaller)
        if not (seconds := step_seconds(model.title, work)):
            return False
        built_in, imported = seconds
        ratios = f"{imported / built_in:.2f} | {TARGET:.2f}"
        lines.append(f"| {model.title} | {built_in:.2f} s | {imported:.2f} s | {ratios} |")

    print(f"\n## Imported models in {job.precision}\n")
    print(f"One {job.device} rank. A step: {work.batch} x {work.seq} tokens.\n")
    print("| model | built in | imported | ratio | at most |\n| --- | --- | --- | --- | --- |")
    print(*lines, sep="\n")
    return True
