import json

import pytest

from harness import NO_LABEL, write_config, write_rows
from plait.documents import Task, row_records, text_records
from plait.errors import InputError
from plait.tokenizer import load_tokenizer

BOS, EOS = 0, 1


@pytest.fixture
def load(backends, tmp_path):
    def load(design, eos="</s>", **config):
        folder = write_config(tmp_path / design, {"model_type": "llama"} | config)
        backends[design].save(str(folder / "tokenizer.json"))
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": eos}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        return load_tokenizer(folder)

    return load


@pytest.fixture
def records(tmp_path):
    def records(tokenizer, task, *rows):
        return list(row_records(write_rows(tmp_path / "a.jsonl", rows), tokenizer, task))

    return records


def bare(tokenizer, text):
    return tokenizer.backend.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    ("design", "task", "opening"),
    [
        ("gpt2", Task.CAUSAL_LM, []),
        ("llama", Task.CAUSAL_LM, [BOS]),
        ("t5", Task.CAUSAL_LM, []),
        ("bert", Task.MASKED_LM, [BOS]),
    ],
)
def test_a_text_file_is_one_document(load, tmp_path, awkward_text, design, task, opening):
    tokenizer, text, path = load(design), "cat " + awkward_text * 8, tmp_path / "a.txt"
    path.write_bytes(text.encode("utf-8-sig"))
    first, *rest = text_records(path, tokenizer, task)

    assert first["divisible"] and len(rest) > 1 and all(piece["continues"] for piece in rest)
    ids = [token for piece in (first, *rest) for token in piece["input_ids"]]
    assert ids == [*opening, *bare(tokenizer, text), EOS]


def test_text_rows_get_one_bos_and_one_eos(load, records):
    tokenizer = load("llama")
    rows = [{"text": "the cat"}, {"text": " \n"}, {"text": "<s>the cat</s>"}]
    ids = [BOS, *bare(tokenizer, "the cat"), EOS]
    assert records(tokenizer, Task.CAUSAL_LM, *rows) == [
        {"line": line, "input_ids": ids, "divisible": True} for line in (1, 3)
    ]


@pytest.mark.parametrize(
    ("prompt", "completion", "unlabelled"),
    [("the cat", " sat", "the cat"), ("the cat ", "sat", "the cat"), ("the", "", "the")],
)
def test_only_a_completion_and_its_eos_are_labelled(load, records, prompt, completion, unlabelled):
    tokenizer = load("gpt2")
    (record,) = records(tokenizer, Task.CAUSAL_LM, {"prompt": prompt, "completion": completion})
    ids, count = [*bare(tokenizer, prompt + completion), EOS], len(bare(tokenizer, unlabelled))
    assert record == {"line": 1, "input_ids": ids, "labels": [NO_LABEL] * count + ids[count:]}


def test_a_prompt_is_the_source_of_seq2seq(load, records):
    tokenizer = load("t5")
    (record,) = records(tokenizer, Task.SEQ2SEQ, {"prompt": "the cat", "completion": "sat"})
    assert record["input_ids"] == tokenizer.backend.encode("the cat").ids
    assert record["labels"] == tokenizer.backend.encode("sat").ids


def test_classification_takes_a_text_or_a_pair(load, records):
    tokenizer = load("bert")
    rows = [{"text": "cat", "label": 2}, {"text": "cat", "text_pair": "sat", "label": 0}]
    for row, record in zip(rows, records(tokenizer, Task.CLASSIFICATION, *rows), strict=True):
        expected = tokenizer.backend.encode(row["text"], row.get("text_pair"))
        assert record["input_ids"] == expected.ids
        assert record["token_type_ids"] == expected.type_ids
        assert record["label"] == row["label"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "the', "truncated"),
        (b'"text"', "not a JSON object"),
        (b'{"text": 3}', 'a string "text"'),
        (b'{"prompt": "a"}', '"completion"'),
        (b'{"prompt": [{"role": "user"}], "completion": "a"}', 'a string "prompt"'),
        (b'{"input_ids": [1]}', "cannot follow"),
        (b'{"text": "\\ud83d"}', "surrogates"),
        (b'{"text": "\xe9"}', "UTF-8"),
    ],
)
def test_a_bad_row_is_named_by_its_line(load, tmp_path, line, cause):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"text": "cat"}\r\n\r\n' + line)
    with pytest.raises(InputError, match=rf"a\.jsonl, line 3: .*{cause}"):
        list(row_records(path, load("gpt2"), Task.CAUSAL_LM))


def test_the_config_supplies_an_eos_that_the_tokenizer_lacks(load):
    assert load("gpt2", eos=None, eos_token_id=[7, 8]).eos == 7
    assert load("gpt2", eos_token_id=7).eos == EOS


def test_data_must_suit_the_model(load, records, tmp_path):
    with pytest.raises(InputError, match='"prompt" and "completion"'):
        list(text_records(tmp_path / "a.txt", load("t5"), Task.SEQ2SEQ))
    with pytest.raises(InputError, match="no EOS"):
        records(load("gpt2", eos=None), Task.CAUSAL_LM, {"text": "cat"})
