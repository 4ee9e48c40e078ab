"""transformers_chat.py train DATA FOLDER, or generate PROMPTS BATCH: prints the tokens a second."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from finetune import CORES, MODEL, NEW_TOKENS, RANK, STEPS

EXAMPLES_PER_STEP = 8  # about as many tokens as Plait's two packed rows


def chats_in(path: str) -> list[list[dict[str, str]]]:
    rows = map(json.loads, Path(path).read_text().splitlines())
    return [
        [
            {"role": "user", "content": row["question"]},
            {"role": "assistant", "content": row["answer"]},
        ]
        for row in rows
    ]


def train(model: Any, tokenizer: Any, data: str, folder: str) -> float:
    """Batches of like lengths spare the Trainer nearly all padding."""

    def example(chat: list[dict[str, str]]) -> dict[str, list[int]]:
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        asked = len(
            tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"]
        )
        return {"input_ids": ids, "labels": [-100] * asked + ids[asked:]}

    examples = sorted(map(example, chats_in(data)), key=lambda row: len(row["input_ids"]))
    middle = examples[len(examples) // 2 :][: STEPS * EXAMPLES_PER_STEP]
    ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    transformers.Trainer(
        peft.get_peft_model(
            model, peft.LoraConfig(r=RANK, target_modules="all-linear", task_type="CAUSAL_LM")
        ),
        transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=EXAMPLES_PER_STEP,
            max_steps=STEPS,
            use_cpu=True,
            save_strategy="no",
            optim="adamw_torch_fused",
        ),
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer),
        train_dataset=middle,
        callbacks=[Clock()],
    ).train()
    tokens_per_step = sum(len(row["input_ids"]) for row in middle) / STEPS
    return tokens_per_step * (STEPS - 1) / (ends[-1] - ends[0])


def generate(model: Any, tokenizer: Any, prompts: str, batch: str) -> float:
    """The time includes reading the prompts, as Plait's does."""
    questions = [chat[:1] for chat in chats_in(prompts)]
    tokenizer.padding_side = "left"

    def answer(chats: list[Any], count: int) -> int:
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        new = model.generate(**inputs, max_new_tokens=count, do_sample=False)[
            :, inputs["input_ids"].shape[1] :
        ]
        is_stop = new == tokenizer.eos_token_id
        return int((is_stop.cumsum(1) - is_stop.long() == 0).sum())

    answer(questions[:1], 2)
    start = time.perf_counter()
    firsts = range(0, len(questions), int(batch))
    tokens = sum(answer(questions[first : first + int(batch)], NEW_TOKENS) for first in firsts)
    return tokens / (time.perf_counter() - start)


if __name__ == "__main__":
    torch.set_num_threads(CORES)
    job = {"train": train, "generate": generate}[sys.argv[1]]
    opened = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    print(job(opened, transformers.AutoTokenizer.from_pretrained(MODEL), *sys.argv[2:]))
