"""Prints a workload's results as Markdown, and how they stand against Plait's targets."""

from collections.abc import Iterator
from dataclasses import dataclass

from workload import Result, Workload

Results = dict[tuple[str, str], Result | None]  # by strategy and engine; None if the row failed

PYTORCH_NAMES = {"dp": "DDP", "tp": "tensor parallel", "pp": "pipelining", "zero": "FSDP2"}


@dataclass(frozen=True)
class Ratio:
    name: str
    value: float
    target: float | None  # the least that will do


def ratios(
    work: Workload, results: Results, rate: float, matmul_target: float | None
) -> Iterator[Ratio]:
    done = {row: result for row, result in results.items() if result}
    for strategy, name in PYTORCH_NAMES.items():
        if not (plait := done.get((strategy, "plait"))):
            continue

        others = [
            done[row] for row in done if row[0] == strategy and row[1] in ("eager", "compiled")
        ]
        if others:
            speed = min(other.step_seconds for other in others) / plait.step_seconds
            yield Ratio(
                f"{strategy}: speed over the faster PyTorch {name}",
                speed,
                1.5 if strategy == "zero" else 1.25,
            )
            memory = min(other.peak_bytes for other in others) / plait.peak_bytes
            least = 1.0 if strategy in ("dp", "zero") else None
            yield Ratio(f"{strategy}: the leaner PyTorch's memory over Plait's", memory, least)

        if deepspeed := done.get((strategy, "deepspeed")):
            speed = deepspeed.step_seconds / plait.step_seconds
            yield Ratio(f"{strategy}: speed over DeepSpeed", speed, None)

        if strategy == "dp":
            share = matmul_share(work, plait, rate)
            yield Ratio("dp: share of the matmul rate", share, matmul_target)
        elif dp := done.get(("dp", "plait")):
            speed = dp.step_seconds / plait.step_seconds
            yield Ratio(
                f"{strategy}: speed over Plait's dp", speed, 0.85 if strategy == "zero" else 0.8
            )


def matmul_share(work: Workload, result: Result, rate: float) -> float:
    return work.step_flops() / result.step_seconds / (work.ranks * rate)


def print_markdown(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def print_results(work: Workload, results: Results, rate: float) -> None:
    rows = [["row", "s/step", "tokens/s", "of matmul rate", "peak GiB a rank", "last loss"]]
    for (strategy, engine), result in results.items():
        name = f"PyTorch {PYTORCH_NAMES[strategy]}, {engine}"
        if engine == "plait":
            name = "Plait ZeRO-3" if strategy == "zero" else f"Plait {strategy} {work.ranks}"
        elif engine == "deepspeed":
            name = "DeepSpeed ZeRO-3"
        if result is None:
            rows.append([name, "failed", "", "", "", ""])
            continue
        figures = [
            f"{result.step_seconds:.4g}",
            f"{work.batch * work.seq / result.step_seconds:,.0f}",
            f"{matmul_share(work, result, rate):.0%}",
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
