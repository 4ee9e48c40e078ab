"""Plait on one GPU, on the job for which llmq's authors have published their speed."""

import torch

from rows import plait_command, run_row
from table import print_markdown
from workload import MODELS, WARM_UP_STEPS, Workload, summarize

ROWS, SEQ, MICRO_BATCH = 512, 1024, 16
PUBLISHED = 58_869  # tokens a second on one H100, in IST-DASLab/llmq


def large_batch_table(smaller: dict[str, int], steps: int) -> bool:
    """Says whether the row ran. `smaller` overrides the model's sizes."""
    model = MODELS["qwen"]
    work = Workload("cuda", "bf16", 1, WARM_UP_STEPS + steps, ROWS, 1, SEQ, **model.sizes)
    work = work.shrunk(smaller)
    print(f"\n## {model.title} with a large batch on {torch.cuda.get_device_name()}\n")
    print(f"A step: {work.batch} x {work.seq} tokens, with AdamW's moments in bf16.", flush=True)

    metrics = run_row(plait_command(work, f"--micro-batch {MICRO_BATCH} --moments bf16"), work, {})
    if not metrics:
        return False
    result = summarize(metrics)
    seconds, gib = result.step_seconds, result.peak_bytes / 2**30
    speed = work.batch * work.seq / seconds
    print_markdown(
        [
            ["s/step", "GiB", "tokens/s", "published for llmq on an H100"],
            [f"{seconds:.3g}", f"{gib:.3g}", f"{speed:,.0f}", f"{PUBLISHED:,}"],
        ]
    )
    return True
