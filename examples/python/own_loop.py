"""Fine-tunes a transformers model on the lines of a text file, in a loop of its own.

python own_loop.py distilbert/distilgpt2 book.txt run-own
torchrun --nproc-per-node 2 own_loop.py distilbert/distilgpt2 book.txt run-own
"""

import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import plait

name, text, out = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(name).train()
tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token


def collate(lines: list[str]) -> dict[str, torch.Tensor]:
    batch = tokenizer(lines, padding=True, truncation=True, max_length=64, return_tensors="pt")
    return {**batch, "labels": batch.input_ids.masked_fill(batch.attention_mask == 0, -100)}


torch.manual_seed(0)  # so that all processes draw the same batches
lines = [line for line in Path(text).read_text().splitlines() if line.strip()]
loader = DataLoader(lines, batch_size=8, shuffle=True, collate_fn=collate)

engine = plait.parallelize(model, next(iter(loader)), optimizer=plait.AdamW(lr=1e-4), seq=64)
for batch in loader:
    loss = engine.step(batch)
    if engine.rank == 0:
        print(f"step {engine.steps} loss {loss:.3f}")

engine.save_pretrained(out)
if engine.rank == 0:
    tokenizer.save_pretrained(out)
