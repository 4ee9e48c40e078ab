"""Measures Plait beside its peers, within a small budget of memory, and against its forecasts."""

import argparse
import dataclasses
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from finetune import finetune_table
from forecast import forecast_table
from matmul import matmul_rates
from offload import offload_table
from rows import ENGINES, STRATEGIES, can_run, measure
from table import Results, print_ratios, print_results, ratios
from workload import WARM_UP_STEPS, Workload

TABLES = ["speed", "offload", "forecast", "finetune"]
GSM8K = Path(__file__).parents[2] / "shared/data/gsm8k-test.jsonl"
TINY = {"layers": 2, "embed": 32, "heads": 2, "vocab": 257, "seq": 16}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    add("--table", nargs="+", choices=TABLES, default=TABLES, help="default: all")
    add("--strategy", nargs="+", choices=STRATEGIES, default=STRATEGIES, help="default: all")
    add("--engine", nargs="+", choices=ENGINES, default=ENGINES, help="default: all that are here")
    add("--device", nargs="+", choices=["cpu", "cuda"], help="default: all that are here")
    add("--precision", nargs="+", choices=["fp32", "bf16"], help="default: the native ones")
    add("--steps", type=int, help="steps timed after the warm-up; default: 5, and 30 on a GPU")
    add("--pipeline-micro-batch", type=int, choices=[1, 2, 4], default=1, help="default: 1")
    add("--gsm8k", type=Path, default=GSM8K, help="the rows for the finetune table")
    add("--tiny", action="store_true", help="a toy model, to try the benchmark itself")

    arguments = parser.parse_args()
    if arguments.steps is not None and arguments.steps < 1:
        parser.error("--steps must be 1 or more")
    if "cuda" in (arguments.device or []) and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and PyTorch finds none")
    return arguments


def cpu_field(name: str) -> str:
    return re.findall(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0]


def cpu_has(feature: str) -> bool:
    return feature in cpu_field("flags").split()


def native_precisions(device: str) -> list[str]:
    if device == "cuda":
        return ["bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"]
    return ["fp32", "bf16"] if cpu_has("avx512_bf16") else ["fp32"]


def matmul_target(precision: str) -> float | None:
    if precision == "fp32":
        return 0.70
    return 0.55 if cpu_has("avx512_bf16") and not cpu_has("amx_bf16") else None


def workloads(arguments: argparse.Namespace) -> Iterator[Workload]:
    for device in arguments.device or (["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]):
        if device == "cpu":
            ranks, sequences, seq, steps = 2, 4, 256, 5
        else:
            ranks, sequences, seq, steps = min(2, torch.cuda.device_count()), 8, 1024, 30

        for precision in arguments.precision or native_precisions(device):
            work = Workload(
                device=device,
                precision=precision,
                ranks=ranks,
                steps=WARM_UP_STEPS + (arguments.steps or steps),
                batch=ranks * sequences,
                pipeline_micro_batch=arguments.pipeline_micro_batch,
                seq=seq,
            )
            yield dataclasses.replace(work, **TINY) if arguments.tiny else work


def compare(work: Workload, arguments: argparse.Namespace) -> Results:
    hardware = cpu_field("model name") if work.device == "cpu" else torch.cuda.get_device_name()
    model = "A toy GPT-2" if arguments.tiny else "GPT-2 124M"
    print(f"\n## {model} in {work.precision} on {hardware}\n")
    print(f"Ranks: {work.ranks}, of one thread each. A step: {work.batch} x {work.seq} tokens.")
    print(f"Medians of {work.steps - WARM_UP_STEPS} steps. PyTorch {torch.__version__}.")

    rates = matmul_rates(work)
    rate = max(rates.values())
    figures = ", ".join(f"{value / 1e9:,.1f} with {library}" for library, value in rates.items())
    print(f"Best matmul rate of one rank, in GFLOP/s: {figures}.", flush=True)

    results: Results = {}
    for strategy in arguments.strategy:
        if strategy != "dp" and work.ranks == 1:
            print(f"The {strategy} rows need two GPUs.")
            continue
        for engine in (engine for engine in arguments.engine if can_run(strategy, engine)):
            print(f"bench: running {strategy}, {engine}", file=sys.stderr)
            results[strategy, engine] = measure(strategy, engine, work)

    print_results(work, results, rate)
    found = list(ratios(work, results, rate, matmul_target(work.precision)))
    print_ratios(found, with_targets=work.device == "cpu" and not arguments.tiny)
    return results


def main() -> int:
    arguments = parse_arguments()
    complete = []
    if "speed" in arguments.table:
        complete += [None not in compare(work, arguments).values() for work in workloads(arguments)]
    if "offload" in arguments.table:
        complete.append(offload_table(TINY if arguments.tiny else {}))
    if "forecast" in arguments.table:
        complete.append(forecast_table(TINY if arguments.tiny else {}))
    if "finetune" in arguments.table and not arguments.tiny:
        complete.append(finetune_table(arguments.gsm8k))
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())
