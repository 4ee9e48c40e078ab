"""Fine-tunes a chat model with LoRA and generates from it, with Plait and with transformers."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from table import Ratio, print_markdown, print_ratios
from workload import read_metrics

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 16
STEPS = 4  # the first warms up
NEW_TOKENS = 48
CORES = 2


def plait_training_rate(data: Path, folder: Path) -> float:
    flags = f"""--model {MODEL} --lora-rank {RANK} --steps {STEPS} --batch 2 --no-save
        --device cpu --devices {CORES} --threads 1"""
    command = ["plait", "train", "--data", str(data), "--out", str(folder / "run"), *flags.split()]
    subprocess.run(command, check=True, capture_output=True)
    rows = read_metrics(folder / "run")
    return float(
        sum(row["tokens"] for row in rows[1:]) / sum(row["step_seconds"] for row in rows[1:])
    )


def plait_generation_rate(prompts: Path, batch: int) -> float:
    flags = (
        f"--model {MODEL} --batch {batch} --max-tokens {NEW_TOKENS} --device cpu --threads {CORES}"
    )
    command = ["plait", "generate", "--prompts", str(prompts), *flags.split()]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    return float(re.findall(r"([\d.]+) a second", said)[-1])


def transformers_rate(*arguments: object) -> float:
    script = Path(__file__).with_name("transformers_chat.py")
    command = [sys.executable, str(script), *map(str, arguments)]
    return float(
        subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-1]
    )


def finetune_table(data: Path) -> bool:
    """`data` has rows of "question" and "answer"."""
    print(f"\n## {MODEL} in fp32 on {CORES} cores\n")
    if not data.exists():
        print(f"Skipped, as there is no {data}; give GSM8K's test.jsonl with --gsm8k.")
        return True

    rates = {}
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as name:
        folder = Path(name)
        print("bench: running LoRA", file=sys.stderr)
        rates[f"LoRA of rank {RANK}"] = (
            plait_training_rate(data, folder),
            transformers_rate("train", data, folder),
        )

        for batch in (1, 8):
            print(f"bench: running generation, {batch} at a time", file=sys.stderr)
            prompts = folder / "prompts.jsonl"
            prompts.write_text("\n".join(data.read_text().splitlines()[: max(batch, 2)]))
            rates[f"generation, {batch} at a time"] = (
                plait_generation_rate(prompts, batch),
                transformers_rate("generate", prompts, batch),
            )

    rows = [[job, f"{own:.1f}", f"{other:.1f}"] for job, (own, other) in rates.items()]
    print_markdown([["tokens/s", "Plait", "transformers"], *rows])
    found = [
        Ratio(f"{job}: speed over transformers", own / other, 1.5)
        for job, (own, other) in rates.items()
    ]
    print_ratios(found, with_targets=True)
    return True
