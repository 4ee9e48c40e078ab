"""The best rate at which one core, or one GPU, multiplies matrices."""

import math
import os
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from workload import Workload

Size = tuple[int, int, int]  # M, K, N

SIZES = {
    "cpu": [(512, 512, 512), (1024, 768, 768), (1024, 768, 3072), (2048, 2048, 2048)],
    "cuda": [(4096, 4096, 4096), (8192, 8192, 8192)],
}
SECONDS_PER_SIZE = 1.0
SECONDS_SUSTAINED = 10.0


def pytorch_seconds(work: Workload, m: int, k: int, n: int) -> list[float]:
    torch.set_num_threads(1)
    dtype = torch.float32 if work.precision == "fp32" else torch.bfloat16
    left, right, product = (
        torch.randn(shape, dtype=dtype, device=work.device) for shape in [(m, k), (k, n), (m, n)]
    )

    times = []
    end = time.perf_counter() + SECONDS_PER_SIZE
    while (start := time.perf_counter()) < end:
        torch.mm(left, right, out=product)
        torch.get_device_module(work.device).synchronize()
        times.append(time.perf_counter() - start)
    return times


def onednn_seconds(work: Workload, size: Size, seconds: float) -> tuple[float, float]:
    """Of the fastest product, and of the mean one."""
    command = ["onednn_matmul", work.precision, *map(str, [*size, seconds])]
    output = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    least, mean = map(float, output.split())
    return least, mean


def sustained_seconds(work: Workload, size: Size) -> float:
    """The mean product on the slowest core, while every rank's core is busy, as in a step."""
    with ThreadPoolExecutor(work.ranks) as cores:
        runs = [
            cores.submit(onednn_seconds, work, size, SECONDS_SUSTAINED) for _ in range(work.ranks)
        ]
    return max(run.result()[1] for run in runs)


def matmul_rates(work: Workload) -> dict[str, float]:
    """FLOP/s by library, each at its best size. A mean far below the best shows a shared core."""

    def best(seconds: dict[Size, float]) -> float:
        return max(2 * math.prod(size) / taken for size, taken in seconds.items())

    times = {size: pytorch_seconds(work, *size) for size in SIZES[work.device]}
    rates = {
        "PyTorch": best({size: min(each) for size, each in times.items()}),
        "PyTorch on average": best({size: statistics.mean(each) for size, each in times.items()}),
    }
    if work.device == "cpu" and shutil.which("onednn_matmul"):
        least = {size: onednn_seconds(work, size, SECONDS_PER_SIZE)[0] for size in times}
        size = max(least, key=lambda size: math.prod(size) / least[size])
        rates["oneDNN"] = best(least)
        rates["oneDNN sustained on all cores"] = best({size: sustained_seconds(work, size)})
    return rates
