"""Measures Plait beside its peers, within a small budget of memory, and against its forecasts."""

import argparse
import sys
from pathlib import Path

import torch

from checkpoints import checkpoint_table
from fashion import DEBIAN_FOLDER, fashion_table
from finetune import finetune_table
from forecast import forecast_table
from importing import import_table
from jobs import jobs_table
from large_batch import large_batch_table
from offload import offload_table
from rows import ENGINES, STRATEGIES
from slow_link import slow_link_table
from speed import speed_tables
from startup import startup_table
from transports import transports_table
from workload import MODELS

TABLES = [
    "speed",
    "large-batch",
    "jobs",
    "startup",
    "offload",
    "checkpoints",
    "forecast",
    "import",
    "finetune",
    "transports",
    "slow-link",
    "fashion",
]
GSM8K = Path(__file__).parents[2] / "shared/data/gsm8k-test.jsonl"
TINY = {"layers": 2, "embed": 32, "heads": 2, "vocab": 257, "seq": 16}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    add("--table", nargs="+", choices=TABLES, default=TABLES, help="default: all")
    add(
        "--strategy",
        nargs="+",
        choices=STRATEGIES,
        help="default: all for GPT-2, and otherwise dp and zero1",
    )
    add("--model", nargs="+", choices=MODELS, help="default: gpt2, and smollm2 or on a GPU qwen")
    add(
        "--seq", nargs="+", type=int, choices=[256, 1024, 2048], help="default: 256 2048; GPU: 1024"
    )
    add("--engine", nargs="+", choices=ENGINES, default=ENGINES, help="default: all that are here")
    add("--device", nargs="+", choices=["cpu", "cuda"], help="default: all that are here")
    add("--precision", nargs="+", choices=["fp32", "bf16"], help="default: the native ones")
    add("--steps", type=int, help="steps timed after the warm-up; default: 5, and 30 on a GPU")
    add("--pipeline-micro-batch", type=int, choices=[1, 2, 4], default=1, help="default: 1")
    add("--gsm8k", type=Path, default=GSM8K, help="the rows for the finetune table")
    add("--wikitext", type=Path, default=GSM8K.parent, help="the folder of WikiText-2's parts")
    add("--fashion-mnist", type=Path, default=DEBIAN_FOLDER, help="the folder of its IDX files")
    add("--tiny", action="store_true", help="a toy model, to try the benchmark itself")

    arguments = parser.parse_args()
    if arguments.steps is not None and arguments.steps < 1:
        parser.error("--steps must be 1 or more")
    if "cuda" in (arguments.device or []) and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and PyTorch finds none")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    smaller = TINY if arguments.tiny else {}
    complete = []
    if "speed" in arguments.table:
        complete.append(speed_tables(arguments, smaller))
    has_gpu = torch.cuda.is_available() and "cuda" in (arguments.device or ["cuda"])
    if "large-batch" in arguments.table:
        if has_gpu:
            complete.append(large_batch_table(smaller, arguments.steps or 2))
        else:
            print("\nThe large-batch table needs a GPU.")
    if "jobs" in arguments.table:
        if has_gpu or arguments.tiny:
            complete.append(jobs_table("cuda" if has_gpu else "cpu", arguments))
        else:
            print("\nThe jobs table needs a GPU.")
    if "startup" in arguments.table:
        complete.append(startup_table(smaller))
    if "offload" in arguments.table:
        complete.append(offload_table(smaller))
    if "checkpoints" in arguments.table:
        complete.append(checkpoint_table(smaller))
    if "forecast" in arguments.table:
        complete.append(forecast_table(smaller))
    if "import" in arguments.table:
        complete.append(import_table(smaller))
    if "finetune" in arguments.table and not arguments.tiny:
        complete.append(finetune_table(arguments.gsm8k))
    if "transports" in arguments.table and not arguments.tiny:
        complete.append(transports_table(arguments.wikitext, arguments.steps or 5))
    if "slow-link" in arguments.table and not arguments.tiny:
        complete.append(slow_link_table(arguments.wikitext))
    if "fashion" in arguments.table and not arguments.tiny:
        complete.append(fashion_table(arguments.fashion_mnist))
    return 0 if all(complete) else 1


if __name__ == "__main__":
    sys.exit(main())
