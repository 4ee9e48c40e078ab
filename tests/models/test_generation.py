"""`plait generate` against transformers' `generate`."""

import json
import random
import shutil
from pathlib import Path

import pytest

from harness import PROCESSES, VOCAB, on_test_device, plait, train, write_rows
from reference import open_model
from runs import tiny_job

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_generate(*words, **settings):
    return plait("generate", *words, **on_test_device(**settings))


def generate(*words, **settings):
    result = run_generate(*words, **settings, json=True)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def greedy(model, ids, count):
    """Without the stop token."""
    import torch

    output = model.generate(
        torch.tensor([ids]),
        attention_mask=torch.ones(1, len(ids)),
        max_new_tokens=count,
        do_sample=False,
    )[0].tolist()
    answer = output[1:] if model.config.is_encoder_decoder else output[len(ids) :]
    return answer[:-1] if answer[-1] == model.generation_config.eos_token_id else answer


def token_prompts(folder, lengths):
    draw = random.Random(0)
    prompts = [[draw.randrange(3, VOCAB) for _ in range(length)] for length in lengths]
    return prompts, write_rows(folder / "prompts.jsonl", [{"input_ids": ids} for ids in prompts])


def tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("gpt_neo", {"pp": 2, "lazy": True}),
        ("mistral", {"tp": 4}),
        ("qwen3", {"dp": 2, "tp": 2, "zero": 3, "tile": 3}),
        ("llama", {"offload": "nvme", "tile": 2}),
        ("flan_t5", {"dp": 2, "tp": 2, "pp": 3, "lazy": True}),
    ],
)
def test_uneven_prompts_in_batches_give_transformers_tokens(job, tmp_path, family, layout):
    """One prompt is longer than the part that a decoder reads at once."""
    folder = job(family, max_position_embeddings=400).model
    prompts, file = token_prompts(tmp_path, [1, 9, 300, 4, 17])
    answers = generate(model=folder, prompts=file, max_tokens=12, batch=3, **layout)
    model = open_model(folder)
    assert [row["ids"] for row in answers] == [greedy(model, ids, 12) for ids in prompts]


@pytest.mark.parametrize("name", [GPT2, T5])
def test_real_models_give_transformers_text(hub_model, name):
    folder = hub_model(name)
    words, model = tokenizer(folder), open_model(folder)
    prompts = ["translate English to German: The bridge is old.", "A plait is"]
    expected = [greedy(model, words(prompt).input_ids, 14) for prompt in prompts]

    asked = [word for prompt in prompts for word in ("--prompt", prompt)]
    for layout in [{}, {"tp": 2}]:
        answers = generate(*asked, model=folder, max_tokens=14, **layout)
        assert [row["ids"] for row in answers] == expected

    streamed = run_generate(*asked, model=folder, max_tokens=14, pp=2, **PROCESSES).stdout
    texts = [words.decode(ids, skip_special_tokens=True) for ids in expected]
    assert streamed == "\n---\n".join(texts) + "\n"


def reciting(folder, prompt, answer):
    """A Llama that spells in bytes, and whose next token follows from the last one alone."""
    import torch
    import transformers

    words = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    speller = transformers.LlamaTokenizer({word: i for i, word in enumerate(words)}, [])
    sizes = dict.fromkeys(["vocab_size", "hidden_size"], len(words))
    ones = dict.fromkeys(["intermediate_size", "num_hidden_layers", "num_attention_heads"], 1)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **ones))
    chain = [speller(prompt).input_ids[-1], *(3 + byte for byte in answer.encode()), 2]
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        model.model.embed_tokens.weight.fill_diagonal_(1)
        model.lm_head.weight[chain[1:], chain[:-1]] = 1
    model.save_pretrained(folder)
    speller.save_pretrained(folder)
    return {"model": folder, "prompt": prompt}


def test_characters_that_take_several_tokens_are_written_whole(tmp_path):
    settings = reciting(tmp_path, "日", "é😀")
    assert run_generate(**settings).stdout == "é😀\n"
    assert set(run_generate(**settings, max_tokens=4).stdout.strip("\n\ufffd")) <= {"é"}


def test_an_answer_ends_at_a_stop_token_or_at_the_last_position(job, tmp_path):
    prompts, file = token_prompts(tmp_path, [128, 5])
    free = generate(model=job("gpt2").model, prompts=file, max_tokens=9)
    assert [(len(row["ids"]), row["stopped"]) for row in free] == [(3, False), (9, False)]

    stop = free[1]["ids"][-1]
    folder = job("gpt2", eos_token_id=stop).model
    stopped = generate(model=folder, prompts=file, max_tokens=9)[1]
    assert (stopped["ids"], stopped["stopped"]) == (greedy(open_model(folder), prompts[1], 9), True)


def test_a_run_draws_as_its_model_does_whatever_seed_trained_it(tmp_path):
    train(tmp_path / "run", **tiny_job(tmp_path), steps=1, seed=1)
    settings = {"prompts": token_prompts(tmp_path, [3, 5])[1], "max_tokens": 9, "temperature": 1}
    answers = generate(tmp_path / "run", **settings)
    assert answers == generate(model=tmp_path / "run/model", **settings)
    assert answers != generate(tmp_path / "run", **settings, seed=1)


def test_a_run_that_has_gone_on_since_its_export_says_so(tmp_path):
    job, run = tiny_job(tmp_path), tmp_path / "run"
    settings = {"prompts": token_prompts(tmp_path, [3])[1], "max_tokens": 1}
    train(run, **job, steps=1)
    assert "warning" not in run_generate(run, **settings).stderr

    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"model": ""}))
    assert "is older than the run's" in run_generate(run, **settings).stderr

    (run / "run.json").write_text("{")
    assert "delete it" in run_generate(run, **settings).stderr
    (run / "run.json").unlink()
    assert run_generate(run, **settings).returncode == 0


def test_samples_follow_transformers_distribution(job, tmp_path):
    import torch
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    folder, ids, draws = job("llama").model, [5, 9, 77], 4000
    file = write_rows(tmp_path / "prompts.jsonl", [{"input_ids": ids}] * draws)
    settings = {
        "model": folder,
        "prompts": file,
        "max_tokens": 1,
        "temperature": 0.6,
        "top_k": 9,
        "top_p": 0.8,
    }
    tokens = [row["ids"] for row in generate(**settings, batch=500)]

    scores = open_model(folder)(torch.tensor([ids])).logits[:, -1].detach()
    for warper in (TemperatureLogitsWarper(0.6), TopKLogitsWarper(9), TopPLogitsWarper(0.8)):
        scores = warper(None, scores)
    odds = {token: p for token, p in enumerate(scores.softmax(-1)[0].tolist()) if p > 0}
    assert 1 < len(odds) < 9
    assert {token for (token,) in tokens} == set(odds)
    for token, p in odds.items():
        assert tokens.count([token]) == pytest.approx(draws * p, abs=4 * (draws * p) ** 0.5)

    assert [row["ids"] for row in generate(**settings, batch=333, tp=2)] == tokens
    assert [row["ids"] for row in generate(**settings, batch=500, seed=1)] != tokens


def test_a_classifier_gives_its_classes(job, tmp_path):
    import torch

    folder = job("roberta_classifier").model
    prompts, file = token_prompts(tmp_path, [3, 11, 6])
    model = open_model(folder)
    for ids, row in zip(prompts, generate(model=folder, prompts=file, tp=2, pp=2), strict=True):
        odds = model(torch.tensor([ids])).logits[0].softmax(-1).tolist()
        expected = dict(zip(["no", "maybe", "yes"], odds, strict=True))
        found = {each["text"]: each["probability"] for each in row["predictions"]}
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "settings", "warning"),
    [
        ("roberta_classifier", {"max_tokens": 2, "top_k": 3}, "no use for --max-tokens or --top-k"),
        ("roberta_classifier", {}, None),
        ("llama", {"max_tokens": 2, "seed": 1}, "--seed has no effect"),
        ("llama", {"max_tokens": 2, "seed": 1, "top_k": 3}, None),
    ],
)
def test_flags_that_the_answer_has_no_use_for_warn_once(job, tmp_path, family, settings, warning):
    _, file = token_prompts(tmp_path, [3, 5])
    result = run_generate(model=job(family).model, prompts=file, devices=2, **settings)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(warning or "warning") == (1 if warning else 0)


def test_a_masked_lm_fills_each_mask(hub_model):
    folder = hub_model("google-bert/bert-base-uncased")
    prompt = "The [MASK] of France is [MASK]."
    words = tokenizer(folder)
    inputs = words(prompt, return_tensors="pt")
    unused = [
        f"{module}.{part}"
        for module in ("bert.pooler.dense", "cls.seq_relationship")
        for part in ("weight", "bias")
    ]
    logits = open_model(folder, unused)(**inputs).logits[inputs.input_ids == words.mask_token_id]

    rows = generate(model=folder, prompt=prompt)
    found = [[each["id"] for each in row["predictions"]] for row in rows]
    assert found == logits.topk(5).indices.tolist()


def test_a_chat_model_gets_its_template(hub_model):
    folder = hub_model(CHAT)
    words = tokenizer(folder)
    chat = [
        {"role": "system", "content": "Answer in a few words."},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    ids = words.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]

    (row,) = generate(
        model=folder, system=chat[0]["content"], prompt=chat[1]["content"], max_tokens=20
    )
    assert row["ids"] == greedy(open_model(folder), ids, 20)
    assert row["stopped"]


def test_rows_are_framed_as_in_training(hub_model, tmp_path):
    from plait.conversation import Conversation
    from plait.examples import ALPACA, Chats
    from plait.forms import Task

    def framed(name, rows):
        folder = Path(hub_model(name))
        file = write_rows(tmp_path / "rows.jsonl", rows)
        opened = Conversation(folder, Task.CAUSAL_LM, Chats.QUESTIONS).open([], [file], "")
        return [tokenizer(folder).decode(row["ids"]) for row in opened["rows"]]

    rows = [{"prompt": "Why"}, {"question": "Why"}, {"question": "Why", "answer": "So"}]
    assert framed(GPT2, [*rows, {"instruction": "Why"}]) == [
        "Why",
        "Why\n",
        "Why\n",
        ALPACA.format("Why"),
    ]

    chat = [{"role": "user", "content": "Why"}]
    asked = tokenizer(hub_model(CHAT)).apply_chat_template(
        chat, add_generation_prompt=True, tokenize=False
    )
    assert framed(CHAT, [*rows, {"messages": chat}]) == ["Why", asked, asked, asked]


def test_half_a_pair_of_surrogates_is_refused(hub_model, tmp_path):
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"text": "Hello \ud83d"}])
    result = run_generate(model=hub_model(GPT2), prompts=prompts)
    assert result.returncode == 2
    assert "surrogates" in result.stderr


def test_damaged_settings_for_generation_are_refused(job, tmp_path):
    model = shutil.copytree(job("gpt2").model, tmp_path / "model")
    (model / "generation_config.json").write_text('{"eos_token_id": ')
    result = run_generate(model=model, prompts=token_prompts(tmp_path, [3])[1])
    assert result.returncode == 2
    assert "generation_config.json is damaged" in result.stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"prompts": None}, "there is no prompt"),
        ({"prompts": "missing.txt"}, "no such file"),
        ({"prompts": None, "prompt": "Hello"}, "has no tokenizer"),
        ({"top_k": 5, "temperature": 0}, "above 0"),
        ({"top_p": 1.5}, "--top-p"),
        ({"cp": 2}, "takes no --cp"),
        ({}, "prompt 2 has 131 tokens"),
    ],
)
def test_bad_requests_are_refused(job, tmp_path, settings, words):
    _, file = token_prompts(tmp_path, [3, 131])
    result = run_generate(**{"model": job("gpt2").model, "prompts": file} | settings)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
