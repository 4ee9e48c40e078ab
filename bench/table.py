"""Prints a workload's results as Markdown, and how they stand against Plait's targets."""

from collections.abc import Iterator
from dataclasses import dataclass

from rows import WHOLE_REPLICAS
from workload import Result, Workload

Results = dict[tuple[str, str], Result | None]  # by strategy and engine; None if the row failed

PYTORCH_NAMES = {
    "dp": "DDP",
    "zero1": "DDP with ZeroRedundancyOptimizer",
    "tp": "tensor parallel",
    "pp": "pipelining",
    "zero": "FSDP2",
}
OTHER_PEERS = {"trainer": "transformers' Trainer", "deepspeed": "DeepSpeed ZeRO-3"}


@dataclass(frozen=True)
class Ratio:
    name: str
    value: float
    target: float | None  # the least that will do


def pytorch_name(strategy: str, ranks: int) -> str:
    return f"PyTorch {PYTORCH_NAMES[strategy]}" if ranks > 1 else "PyTorch"


def peer_ratios(work: Workload, strategy: str, done: dict[str, Result]) -> Iterator[Ratio]:
    """`done` has one strategy's results, by engine."""
    plait = done["plait"]
    on_cpu = work.device == "cpu"
    if others := [done[engine] for engine in ("eager", "compiled", "graphed") if engine in done]:
        speed = min(other.step_seconds for other in others) / plait.step_seconds
        least = (1.5 if strategy == "zero" else 1.25) if on_cpu else 1.0
        name = pytorch_name(strategy, work.ranks)
        yield Ratio(f"{strategy}: speed over the fastest {name}", speed, least)

        memory = min(other.peak_bytes for other in others) / plait.peak_bytes
        target = 1.0 if on_cpu and strategy in ("dp", "zero") else None
        yield Ratio(f"{strategy}: the leanest PyTorch's memory over Plait's", memory, target)

    for engine, name in OTHER_PEERS.items():
        if engine in done:
            speed = done[engine].step_seconds / plait.step_seconds
            yield Ratio(f"{strategy}: speed over {name}", speed, 1.0)


def ratios(
    work: Workload, results: Results, rate: float, matmul_target: float | None
) -> Iterator[Ratio]:
    def on_cpu(target: float | None) -> float | None:
        return target if work.device == "cpu" else None

    for strategy in PYTORCH_NAMES:
        done = {row[1]: result for row, result in results.items() if result and row[0] == strategy}
        if not (plait := done.get("plait")):
            continue
        yield from peer_ratios(work, strategy, done)

        if strategy in WHOLE_REPLICAS:
            share = matmul_share(work, plait.step_seconds, rate)
            yield Ratio(f"{strategy}: share of the matmul rate", share, on_cpu(matmul_target))
            if single := results.get(("single", "plait")):
                gain = work.ranks * single.step_seconds / plait.step_seconds
                yield Ratio(f"{strategy}: tokens/s over one rank's", gain, on_cpu(1.85))
        elif dp := results.get(("dp", "plait")):
            speed = dp.step_seconds / plait.step_seconds
            least = 0.85 if strategy == "zero" else 0.8
            yield Ratio(f"{strategy}: speed over Plait's dp", speed, on_cpu(least))


def matmul_share(work: Workload, seconds: float, rate: float) -> float:
    return work.step_flops() / seconds / (work.ranks * rate)


def print_markdown(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def row_name(strategy: str, engine: str, ranks: int) -> str:
    if engine == "plait":
        special = {"single": "Plait, one rank", "zero1": "Plait ZeRO-1", "zero": "Plait ZeRO-3"}
        return special.get(strategy, f"Plait {strategy} {ranks}")
    return OTHER_PEERS.get(engine) or f"{pytorch_name(strategy, ranks)}, {engine}"


def print_results(whole: Workload, results: Results, rate: float) -> None:
    shares = ["of matmul rate", "in its fastest step"]
    rows = [["row", "s/step", "tokens/s", *shares, "peak GiB a rank", "last loss"]]
    for (strategy, engine), result in results.items():
        work = whole.alone() if strategy == "single" else whole
        name = row_name(strategy, engine, work.ranks)
        if result is None:
            rows.append([name, "failed", "", "", "", "", ""])
            continue
        figures = [
            f"{result.step_seconds:.4g}",
            f"{work.batch * work.seq / result.step_seconds:,.0f}",
            f"{matmul_share(work, result.step_seconds, rate):.0%}",
            f"{matmul_share(work, result.least_seconds, rate):.0%}",
            f"{result.peak_bytes / 2**30:.2f}",
            f"{result.loss:.4f}",
        ]
        rows.append([name, *figures])
    print_markdown(rows)


def print_ratios(found: list[Ratio], with_targets: bool) -> None:
    rows = [["ratio", "measured", "target"]]
    for ratio in found:
        verdict = "none"
        if with_targets and ratio.target is not None:
            verdict = f"{ratio.target:.2f}, {'met' if ratio.value >= ratio.target else 'MISSED'}"
        rows.append([ratio.name, f"{ratio.value:.3f}", verdict])
    if found:
        print_markdown(rows)
