"""Trains a small model on two hosts whose link is slow, synchronizing every step and seldom."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from table import Ratio, print_markdown, print_ratios
from workload import Metrics, Workload, read_metrics

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from hosts import Hosts, HostsUnavailableError, make_hosts

MEGABITS = 100
WORK = Workload("cpu", "fp32", 2, 600, 16, 1, seq=128, layers=4, embed=128, heads=4, vocab=256)
VALIDATION_ROWS = 512

# DDP would take minutes, so after these steps its limit is lifted. That changes only its time.
DDP_LIMITED_STEPS = 30

DDP = "DDP"
STREAMING = "DiLoCo, streamed as int8"
METHODS = {
    DDP: "--zero 0",
    "local SGD": "--sync local-sgd --sync-every 60",
    "DiLoCo": "--sync diloco --sync-every 60",
    STREAMING: "--sync diloco --sync-every 60 --sync-fragments 3 --sync-compress int8",
}


@dataclass(frozen=True)
class Outcome:
    step_seconds: float
    computing: float  # the share of that in which the slower host of each step computes
    mean_computing: float | None  # that of both hosts, whose speeds vary
    bytes_sent: int  # by the host that sends more, over the whole run
    validation_loss: float


def write_inputs(wikitext: Path, folder: Path) -> None:
    """Each byte is a token."""
    WORK.write_inputs(folder)
    for name, source, most in [("tokens", "test", None), ("held", "valid", VALIDATION_ROWS)]:
        text = (wikitext / f"wikitext2-{source}.txt").read_bytes()
        rows = [text[at : at + WORK.seq] for at in range(0, len(text) - WORK.seq, WORK.seq)]
        lines = (json.dumps({"input_ids": list(row)}) + "\n" for row in rows[:most])
        (folder / f"{name}.jsonl").write_text("".join(lines))


def command_for(method: str, folder: Path) -> list[str]:
    command = f"""
        plait train --model {folder} --from-scratch --data {folder}/tokens.jsonl --no-pack
        --eval-data {folder}/held.jsonl --eval-every {WORK.steps} --steps {WORK.steps}
        --batch {WORK.batch} --seq {WORK.seq} --lr 3e-3 --warmup 30 --betas 0.9 0.95
        --device cpu --threads 1 --dp 2 --micro-batch {WORK.batch // 2} --out {folder}/run --no-save
        {METHODS[method]}"""
    return command.split()


def watch(run: subprocess.Popen[bytes], metrics: Path, hosts: Hosts, limited: int) -> float:
    """Returns the seconds of a step on this process's clock, over the first `limited` steps."""
    sightings: dict[int, float] = {}  # when so many steps were first seen to be done
    while run.poll() is None:
        done = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
        if done >= limited:
            hosts.limit(1000 * MEGABITS)
            break
        if done > 0:
            sightings.setdefault(done, time.monotonic())
        time.sleep(0.05)

    if run.wait() != 0:
        raise subprocess.CalledProcessError(run.returncode, run.args)
    first, last = min(sightings), max(sightings)
    return (sightings[last] - sightings[first]) / (last - first)


def computing_shares(
    method: str, rows: list[Metrics], seconds: float
) -> tuple[float, float | None]:
    """DDP is credited with all of its step on the unlimited link."""
    if method == DDP:
        unlimited = [row["step_seconds"] for row in rows[2 * DDP_LIMITED_STEPS :]]
        return statistics.mean(unlimited) / seconds, None
    steps = [row["island_seconds"] for row in rows[1:]]
    slower, both = (statistics.mean(map(pick, steps)) for pick in (max, statistics.mean))
    return slower / seconds, both / seconds


def measure(method: str, wikitext: Path) -> Outcome:
    with (
        tempfile.TemporaryDirectory(prefix="plait-bench-") as name,
        make_hosts(2, MEGABITS) as hosts,
    ):
        folder = Path(name)
        write_inputs(wikitext, folder)
        metrics = folder / "run/metrics.jsonl"
        run = subprocess.Popen(hosts.mpirun(command_for(method, folder)), stdout=sys.stderr)
        seconds = watch(run, metrics, hosts, DDP_LIMITED_STEPS if method == DDP else WORK.steps)

        rows = read_metrics(folder / "run")
        return Outcome(
            seconds,
            *computing_shares(method, rows, seconds),
            bytes_sent=max(hosts.bytes_sent(host) for host in range(2)),
            validation_loss=rows[-1]["eval_loss"],
        )


def slow_link_table(wikitext: Path) -> bool:
    """Says whether nothing failed. The folder `wikitext` has the test and valid parts."""
    print(f"\n## Two hosts at {MEGABITS} Mbit/s\n")
    print(f"GPT-2 with {WORK.layers} layers of {WORK.embed}, on the bytes of WikiText-2, in fp32.")
    print(f"{WORK.steps} steps of {WORK.batch} x {WORK.seq} tokens, in every row.", flush=True)
    if not (wikitext / "wikitext2-valid.txt").exists():
        print(f"Skipped: {wikitext} has no wikitext2-valid.txt; name its folder with --wikitext.")
        return True
    try:
        outcomes = {method: measure(method, wikitext) for method in METHODS}
    except HostsUnavailableError as error:
        print(f"Skipped, as network namespaces are not permitted here: {error}")
        return True
    except subprocess.CalledProcessError as error:
        print(f"bench: exit status {error.returncode}", file=sys.stderr)
        return False

    rows = [["method", "s/step", "slower host computes", "mean host", "MB sent", "validation loss"]]
    for method, outcome in outcomes.items():
        figures = [
            f"{outcome.step_seconds:.3f}",
            f"{outcome.computing:.1%}",
            f"{outcome.mean_computing:.1%}" if outcome.mean_computing else "",
            f"{outcome.bytes_sent / 1e6:,.1f}",
            f"{outcome.validation_loss:.3f}",
        ]
        rows.append([method, *figures])
    print_markdown(rows)

    ours = outcomes[STREAMING]
    found = [
        Ratio("streamed DiLoCo: share in which the slower host computes", ours.computing, 0.9),
        Ratio("DDP's bytes over its", outcomes[DDP].bytes_sent / ours.bytes_sent, 100),
    ]
    print_ratios(found, with_targets=True)
    return True
