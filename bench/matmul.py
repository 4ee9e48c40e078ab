"""The best rate at which one core, or one GPU, multiplies matrices."""

import math
import os
import shutil
import statistics
import subprocess
import time

import torch

from workload import Workload

SIZES = {  # M, K, N
    "cpu": [(512, 512, 512), (1024, 768, 768), (1024, 768, 3072), (2048, 2048, 2048)],
    "cuda": [(4096, 4096, 4096), (8192, 8192, 8192)],
}
SECONDS_PER_SIZE = 1.0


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


def onednn_seconds(work: Workload, m: int, k: int, n: int) -> float:
    command = ["onednn_matmul", work.precision, *map(str, [m, k, n, SECONDS_PER_SIZE])]
    return float(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))


def matmul_rates(work: Workload) -> dict[str, float]:
    """FLOP/s by library, each at its best size. A mean far below the best shows a shared core."""

    def best(seconds: dict[tuple[int, int, int], float]) -> float:
        return max(2 * math.prod(size) / taken for size, taken in seconds.items())

    times = {size: pytorch_seconds(work, *size) for size in SIZES[work.device]}
    rates = {
        "PyTorch": best({size: min(each) for size, each in times.items()}),
        "PyTorch on average": best({size: statistics.mean(each) for size, each in times.items()}),
    }
    if work.device == "cpu" and shutil.which("onednn_matmul"):
        rates["oneDNN"] = best({size: onednn_seconds(work, *size) for size in times})
    return rates
