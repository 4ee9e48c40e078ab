"""pytorch_rank.py STRATEGY ENGINE WORKLOAD: one rank of a PyTorch row, started by torchrun.

It reads the inputs in the working folder, and writes run/metrics.jsonl as Plait does.
"""

import functools
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import distributed

from pytorch_strategies import BY_NAME, Strategy, data_parallel, own_rows, transformers_model
from workload import CLIP, LEARNING_RATE, Workload

# Trains on the tokens of all ranks, and gives this rank's part of the loss.
Step = Callable[[torch.Tensor], torch.Tensor]

# Takes a step's loss and seconds.
Record = Callable[[float, float], None]


def peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_reserved()
    # Not getrusage, whose peak starts at that of the parent process.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def pytorch_step(strategy: Strategy, splits_optimizer: bool = False) -> Step:
    groups = [{"params": group} for group in strategy.parameter_groups]
    make: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW
    if splits_optimizer:
        from torch.distributed.optim import ZeroRedundancyOptimizer

        make = functools.partial(ZeroRedundancyOptimizer, optimizer_class=make)
    optimizer = make(groups, lr=LEARNING_RATE, weight_decay=0, fused=True)

    def step(tokens: torch.Tensor) -> torch.Tensor:
        loss = strategy.gradients(tokens)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def deepspeed_step(work: Workload) -> Step:
    import deepspeed

    model = transformers_model(work)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, weight_decay=0, fused=True)
    config = {
        "train_batch_size": work.batch,
        "gradient_clipping": CLIP,
        "bf16": {"enabled": work.precision == "bf16"},
        "zero_optimization": {"stage": 3},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

    def step(tokens: torch.Tensor) -> torch.Tensor:
        loss = engine(**own_rows(work, tokens)).loss
        engine.backward(loss)
        engine.step()
        return loss.detach() / work.ranks

    return step


def train(step: Step, work: Workload, data: torch.Tensor, record: Record) -> None:
    for tokens in data.split(work.batch):
        start = time.perf_counter()
        loss = step(tokens)
        distributed.all_reduce(loss)
        total = loss.item()  # waits for the device
        record(total, time.perf_counter() - start)


def main(strategy: str, engine: str, workload: str) -> None:
    work = Workload(**json.loads(workload))
    if work.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if work.device == "cuda" else "gloo")
    torch.manual_seed(0)

    lines = Path("tokens.jsonl").read_text().splitlines()
    data = torch.tensor([json.loads(line)["input_ids"] for line in lines], device=work.device)
    rows = []

    def record(loss: float, seconds: float) -> None:
        peaks = [0] * work.ranks
        distributed.all_gather_object(peaks, peak_bytes(work.device))
        rows.append({"loss": loss, "step_seconds": seconds, "peak_bytes": peaks})

    if engine == "trainer":
        from pytorch_trainer import run_trainer  # it would add to the other rows' memory

        run_trainer(work, data, record)
    elif engine == "deepspeed":
        train(deepspeed_step(work), work, data, record)
    elif engine == "graphed":
        train(pytorch_step(data_parallel(work, True, "reduce-overhead")), work, data, record)
    else:
        step = pytorch_step(BY_NAME[strategy](work, engine == "compiled"), strategy == "zero1")
        train(step, work, data, record)
    if distributed.get_rank() == 0:
        Path("run").mkdir()
        Path("run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
