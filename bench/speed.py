"""Measures Plait's strategies beside PyTorch's, and against the machine's matmul rate."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from matmul import matmul_rates
from rows import STRATEGIES, WHOLE_REPLICAS, can_run, measure
from table import Ratio, Results, matmul_share, print_ratios, print_results, ratios
from workload import MODELS, WARM_UP_STEPS, Workload

MAIN_JOB = {"cpu": ("gpt2", 256), "cuda": ("gpt2", 1024)}  # only it runs every strategy by default
OTHER_MODEL = {"cpu": "smollm2", "cuda": "qwen"}
LONG_ROW = 2048


def cpu_field(name: str) -> str:
    return re.findall(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0]


def cpu_has(feature: str) -> bool:
    return feature in cpu_field("flags").split()


def native_precisions(device: str) -> list[str]:
    if device == "cuda":
        return ["bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"]
    return ["fp32", "bf16"] if cpu_has("avx512_bf16") else ["fp32"]


def matmul_target(work: Workload) -> float | None:
    if work.seq != MAIN_JOB["cpu"][1]:
        return None
    if work.precision == "fp32":
        return 0.85
    return 0.75 if cpu_has("avx512_bf16") and not cpu_has("amx_bf16") else None


def workloads(device: str, model: str, arguments: argparse.Namespace) -> Iterator[Workload]:
    if device == "cpu":
        ranks, tokens, steps, lengths = 2, 1024, 5, [MAIN_JOB[device][1], LONG_ROW]
    else:
        ranks, steps, lengths = min(2, torch.cuda.device_count()), 30, [MAIN_JOB[device][1]]
        tokens = 4096 if model == "qwen" else 8192

    for precision in arguments.precision or native_precisions(device):
        for seq in arguments.seq or lengths:
            yield Workload(
                device=device,
                precision=precision,
                ranks=ranks,
                steps=WARM_UP_STEPS + (arguments.steps or steps),
                batch=ranks * max(tokens // seq, 1),
                pipeline_micro_batch=arguments.pipeline_micro_batch,
                seq=seq,
                **MODELS[model].sizes,
            )


class BestRates:
    """The best of a whole run, since a rate from a busy moment would flatter the rows."""

    def __init__(self) -> None:
        self._best: dict[tuple[str, str], float] = {}

    def measure(self, work: Workload) -> None:
        rates = matmul_rates(work)
        self._best[work.device, work.precision] = max(self.of(work), *rates.values())
        figures = ", ".join(f"{rate / 1e9:,.1f} with {library}" for library, rate in rates.items())
        print(f"Best matmul rate of one rank, in GFLOP/s: {figures}.", flush=True)

    def of(self, work: Workload) -> float:
        return self._best.get((work.device, work.precision), 0)


def compare(
    title: str,
    work: Workload,
    strategies: list[str],
    arguments: argparse.Namespace,
    rates: BestRates,
) -> Results:
    """Prints one job's table, and returns its rows."""
    hardware = cpu_field("model name") if work.device == "cpu" else torch.cuda.get_device_name()
    print(f"\n## {title} in {work.precision} on {hardware}\n")
    print(f"Ranks: {work.ranks}, of one thread each. A step: {work.batch} x {work.seq} tokens.")
    print(f"Medians of {work.steps - WARM_UP_STEPS} steps. PyTorch {torch.__version__}.")

    rates.measure(work)
    results: Results = {}
    for strategy in strategies:
        if strategy != "dp" and work.ranks == 1:
            print(f"The {strategy} rows need two GPUs.")
            continue
        for engine in (engine for engine in arguments.engine if can_run(strategy, engine, work)):
            print(f"bench: running {strategy}, {engine}", file=sys.stderr)
            results[strategy, engine] = result = measure(strategy, engine, work)
            if result:  # so that an interrupted table leaves its rows
                print(f"bench: {result.step_seconds:.4g} s a step", file=sys.stderr)

    rates.measure(work)
    rate = rates.of(work)
    print(f"Shares are of the best so far, {rate / 1e9:,.1f} GFLOP/s.")
    print_results(work, results, rate)
    print_ratios(list(ratios(work, results, rate, matmul_target(work))), not arguments.tiny)
    return results


def long_row_ratios(strategy: str, shares: dict[Workload, float]) -> Iterator[Ratio]:
    for long, share in shares.items():
        for short, short_share in shares.items():
            if (short.seq, long.seq, short.precision) == (256, LONG_ROW, long.precision):
                name = (
                    f"{strategy} in {long.precision}: share at {long.seq} tokens less that at 256"
                )
                yield Ratio(name, share - short_share, -0.10)


def model_tables(
    device: str,
    model: str,
    arguments: argparse.Namespace,
    smaller: dict[str, int],
    rates: BestRates,
) -> bool:
    complete = True
    seconds: dict[str, dict[Workload, float]] = {name: {} for name in WHOLE_REPLICAS}
    for work in workloads(device, model, arguments):
        is_main = (model, work.seq) == MAIN_JOB[device]
        strategies = arguments.strategy or (STRATEGIES if is_main else WHOLE_REPLICAS)
        title = MODELS[model].title
        if smaller:
            title = f"A toy for {title}"
            work = work.shrunk(smaller)

        results = compare(title, work, strategies, arguments, rates)
        complete &= None not in results.values()
        for strategy, own in seconds.items():
            if plait := results.get((strategy, "plait")):
                own[work] = plait.step_seconds

    for strategy, own in seconds.items():
        shares = {work: matmul_share(work, taken, rates.of(work)) for work, taken in own.items()}
        print_ratios(list(long_row_ratios(strategy, shares)), with_targets=True)
    return complete


def speed_tables(arguments: argparse.Namespace, smaller: dict[str, int]) -> bool:
    """Says whether every row ran. `smaller` overrides the models' sizes."""
    devices = arguments.device or (["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
    rates = BestRates()
    complete = [
        model_tables(device, model, arguments, smaller, rates)
        for device in devices
        for model in arguments.model or ["gpt2", OTHER_MODEL[device]]
    ]
    return all(complete)
