"""transformers' Trainer as a row of the benchmark. Under torchrun it uses DDP."""

import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from pytorch_strategies import transformers_model
from workload import CLIP, LEARNING_RATE, Workload


def run_trainer(work: Workload, data: torch.Tensor, record: Callable[[float, float], None]) -> None:
    """Calls `record` with each step's loss and seconds."""

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.start = time.perf_counter()

        def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
            if "loss" in logs:  # reading it has waited for the device
                record(logs["loss"], time.perf_counter() - self.start)

    settings = transformers.TrainingArguments(
        "trainer",
        per_device_train_batch_size=work.batch // work.ranks,
        max_steps=work.steps,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        max_grad_norm=CLIP,
        optim="adamw_torch_fused",
        bf16=work.precision == "bf16",
        use_cpu=work.device == "cpu",
        ddp_backend="gloo" if work.device == "cpu" else "nccl",
        ddp_find_unused_parameters=False,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    rows = [{"input_ids": row, "labels": row} for row in data.cpu()]
    model = transformers_model(work)
    trainer = transformers.Trainer(model, settings, train_dataset=rows, callbacks=[Clock()])
    if trainer.accelerator.num_processes != work.ranks:
        raise RuntimeError("the Trainer's ranks have not found each other")
    trainer.train()
