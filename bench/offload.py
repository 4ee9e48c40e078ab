"""Trains models whose state is many times their budget of memory, with the rest on disk."""

import sys

from rows import plait_command, run_row
from table import print_markdown
from workload import Workload

MODELS = [  # with their budgets in GiB
    ("GPT-2 medium", {"layers": 24, "embed": 1024, "heads": 16}, 1),
    ("GPT-2 XL", {"layers": 48, "embed": 1600, "heads": 25}, 2),
]


def offload_table(smaller: dict[str, int]) -> bool:
    """Says whether every row ran within its budget. `smaller` overrides the models' sizes."""
    print("\n## Offload to disk\n")
    print("One CPU rank of one thread, in fp32. The second step of 2 x 256 tokens.", flush=True)

    rows = [["model", "--memory GiB", "peak GiB", "s/step", "s of offload", "hidden"]]
    all_fit = True
    for name, sizes, budget in MODELS:
        print(f"bench: running {name}", file=sys.stderr)
        work = Workload("cpu", "fp32", 1, 2, 2, 1, **{"seq": 256} | sizes | smaller)
        metrics = run_row(plait_command(work, f"--memory {budget}GiB --offload nvme"), work, {})
        if metrics is None:
            rows.append([name, str(budget), "failed", "", "", ""])
            all_fit = False
            continue

        last = metrics[-1]
        peak = last["peak_bytes"][0] / 2**30
        hidden = max(0, 1 - last["offload_wait_seconds"] / last["offload_seconds"])
        times = [f"{last[key]:.3g}" for key in ("step_seconds", "offload_seconds")]
        rows.append([name, str(budget), f"{peak:.3f}", *times, f"{hidden:.0%}"])
        all_fit &= peak <= budget
    print_markdown(rows)
    return all_fit
