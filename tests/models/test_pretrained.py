"""Real models from the Hub against transformers."""

import pytest

from harness import NO_LABEL, assert_same_steps, public_data, train, write_rows
from reference import assert_same_training, open_model, train_reference

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
EXACT = {"no_shuffle": True, "no_pack": True, "dropout": 0, "seq": 32}
SENTENCES = [
    ("translate English to German: The bridge is old.", "Die Brücke ist alt."),
    (
        "translate English to French: We plait three strands.",
        "Nous tressons trois brins.",
    ),
    ("translate English to German: Good morning!", "Guten Morgen!"),
]


def tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def test_gpt2_logits(hub_model, tmp_path):
    """A step with one label has the loss -log softmax(logits)[label], and reads out that logit."""
    import torch

    folder = hub_model(GPT2)
    ids = tokenizer(folder)("A plait is three or more strands, woven over and under.").input_ids
    with torch.no_grad():
        scores = open_model(folder)(torch.tensor([ids])).logits[0].log_softmax(-1)

    last = len(ids) - 2
    picks = [(0, ids[1]), (3, 0), (7, 50256), (last, ids[-1])]
    picks += [(5, scores[5].argmax().item()), (last, scores[last].argmin().item())]
    rows = [{"input_ids": ids, "labels": [NO_LABEL] * len(ids)} for _ in picks]
    for row, (position, word) in zip(rows, picks, strict=True):
        row["labels"][position + 1] = word

    data = write_rows(tmp_path / "rows.jsonl", rows)
    frozen = {"optimizer": "sgd", "lr": 1e-30, "batch": 1, "no_save": True}
    metrics = train(tmp_path / "run", model=folder, data=data, **frozen, **EXACT)
    expected = [-scores[pick].item() for pick in picks]
    # The logits are near -100, so their rounding does not shrink with the loss.
    assert [step["loss"] for step in metrics] == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def exact_softmax(monkeypatch):
    """In fp32, PyTorch's softmax over GPT-2's words alone moves a weight by 1.3 tolerances."""
    from torch.nn import functional

    usual = functional.cross_entropy
    monkeypatch.setattr(
        functional, "cross_entropy", lambda logits, *a, **k: usual(logits.double(), *a, **k)
    )


@pytest.mark.usefixtures("exact_softmax")
@pytest.mark.parametrize("name", [GPT2, T5])
def test_fine_tunes_on_eight_ranks_and_reopens(hub_model, name, tmp_path):
    folder = hub_model(name)
    encode = tokenizer(folder)
    if name == T5:
        rows = [
            {"input_ids": encode(a).input_ids, "labels": encode(b).input_ids} for a, b in SENTENCES
        ]
        texts = [{"prompt": a, "completion": b} for a, b in SENTENCES]
    else:
        texts = [{"text": f"{a} {b}"} for a, b in SENTENCES]
        rows = [{"input_ids": [*encode(t["text"]).input_ids, encode.eos_token_id]} for t in texts]
    data = write_rows(tmp_path / "rows.jsonl", texts)

    training = {"steps": 2, "batch": 3, "optimizer": "sgd", "lr": 0.01}
    mesh = {"devices": 8, "dp": 2, "tp": 2, "pp": 2}
    metrics = train(tmp_path / "run", model=folder, data=data, **training, **mesh, **EXACT)

    trained = open_model(folder)
    assert_same_steps(metrics, train_reference(trained, rows, **training))
    assert_same_training(open_model(tmp_path / "run/model"), trained, open_model(folder))
    assert tokenizer(tmp_path / "run/model")("plait").input_ids == encode("plait").input_ids


def test_fine_tuning_on_text_lowers_the_perplexity_of_other_text(hub_model, tmp_path):
    import torch

    data, other = map(public_data, ["wikitext2-valid.txt", "wikitext2-test.txt"])
    name = "distilbert/distilgpt2"
    folder = hub_model(name)
    train(tmp_path / "run", model=name, data=data, steps=4, batch=4, seq=64, lr=2e-4, devices=2)

    text = other.read_text()[:4000]
    ids = torch.tensor(tokenizer(tmp_path / "run/model")(text).input_ids[:512]).view(8, 64)
    with torch.no_grad():
        before, after = (
            open_model(path)(ids, labels=ids).loss.exp()
            for path in (folder, tmp_path / "run/model")
        )
    assert after < 0.9 * before
