"""Each form of row must give the tokens and labels that transformers' tokenizer gives."""

import pytest
from transformers import AutoTokenizer

from harness import NO_LABEL
from plait.errors import InputError
from plait.tokenizer import load_tokenizer

BOS, EOS = 0, 1


def bare(folder, text):
    return AutoTokenizer.from_pretrained(folder)(text, add_special_tokens=False).input_ids


@pytest.mark.parametrize(
    ("design", "task", "opening"),
    [
        ("gpt2", "causal_lm", []),
        ("llama", "causal_lm", [BOS]),
        ("t5", "causal_lm", []),
        ("bert", "masked_lm", [BOS]),
    ],
)
def test_a_long_text_is_one_document(model, prepare, tmp_path, awkward_text, design, task, opening):
    folder, text = model(design), "cat " + awkward_text.replace("\r", "") * 8
    (tmp_path / "a.txt").write_text(text)
    first, *rest = prepare(folder, tmp_path / "a.txt", task).records

    assert first["divisible"] and len(rest) > 1 and all(piece["continues"] for piece in rest)
    ids = [token for piece in (first, *rest) for token in piece["input_ids"]]
    assert ids == [*opening, *bare(folder, text), EOS]
    assert prepare(folder, [{"text": text}], task).records[0]["input_ids"] == ids


def test_text_rows_get_one_bos_and_one_eos(model, prepare):
    folder = model("llama")
    result = prepare(folder, [{"text": "the cat"}, {"text": " \n"}, {"text": "<s>the cat</s>"}])
    ids = [*AutoTokenizer.from_pretrained(folder)("the cat").input_ids, EOS]
    assert result.records == [{"input_ids": ids, "divisible": True}] * 2
    assert (result.places, result.skipped) == (["line 1", "line 3"], {"with no text": 1})


ALPACA = (
    "Below is an instruction that describes a task{}. Write a response that appropriately "
    "completes the request.\n\n### Instruction:\nthe cat\n\n{}### Response:\n"
)


@pytest.mark.parametrize(
    ("row", "columns", "unlabelled", "labelled"),
    [
        ({"prompt": "the cat", "completion": " sat"}, {}, "the cat", " sat"),
        ({"prompt": "the cat ", "completion": "sat"}, {}, "the cat", " sat"),
        ({"prompt": "the", "completion": ""}, {}, "the", ""),
        ({"A": "the", "b": " cat", "text": "x"}, {"prompt": "a", "completion": "B"}, "the", " cat"),
        ({"question": "the cat", "answer": 12345}, {}, "the cat\n", "12345"),
        (
            {"instruction": "the cat", "input": "", "output": "sat"},
            {},
            ALPACA.format("", ""),
            "sat",
        ),
        (
            {"instruction": "the cat", "input": "==", "output": "sat"},
            {},
            ALPACA.format(
                ", paired with an input that provides further context", "### Input:\n==\n\n"
            ),
            "sat",
        ),
    ],
)
def test_only_an_answer_and_its_eos_are_labelled(
    model, prepare, row, columns, unlabelled, labelled
):
    folder = model("gpt2")
    ids, count = [*bare(folder, unlabelled + labelled), EOS], len(bare(folder, unlabelled))
    assert prepare(folder, [row], **columns).records == [
        {"input_ids": ids, "labels": [NO_LABEL] * count + ids[count:]}
    ]


@pytest.mark.parametrize(
    ("row", "source"),
    [
        ({"prompt": "the cat", "completion": "sat"}, "the cat"),
        ({"question": "the cat", "answer": "sat"}, "the cat"),
        ({"instruction": "the", "input": "cat", "output": "sat"}, "the\n\ncat"),
    ],
)
def test_a_prompt_is_the_source_of_seq2seq(model, prepare, row, source):
    folder = model("t5")
    expected = AutoTokenizer.from_pretrained(folder)(source, text_target="sat")
    assert prepare(folder, [row], "seq2seq").records == [
        {"input_ids": expected.input_ids, "labels": expected.labels}
    ]


def test_classification_takes_a_text_or_a_pair_and_cuts_the_longer_text(model, prepare):
    folder = model("bert")
    encode = AutoTokenizer.from_pretrained(folder)
    cases = [
        ({"text": "cat", "label": 2.0}, ["cat"], "2"),
        ({"text": "cat", "text_pair": "sat", "label": " yes"}, ["cat", "sat"], "yes"),
        (
            {"premise": "the " * 30, "hypothesis": "cat", "Label": True},
            ["the " * 30, "cat"],
            "true",
        ),
    ]
    records = prepare(folder, [row for row, _, _ in cases], "classification", seq=11).records
    for record, (_, texts, label) in zip(records, cases, strict=True):
        expected = encode(*texts, truncation=True, max_length=11)
        assert record == {
            "input_ids": expected.input_ids,
            "token_type_ids": expected.token_type_ids,
            "label": label,
            "cut": len(encode(*texts).input_ids) - len(expected.input_ids),
        } | ({"paired": True} if len(texts) == 2 else {})


def test_a_named_column_fills_no_other_role(model, prepare):
    folder, row = model("bert"), {"premise": "the", "hypothesis": "cat", "label": 1}
    alone = prepare(folder, [{"text": "cat", "label": 1}], "classification")
    assert prepare(folder, [row], "classification", text="hypothesis").records == alone.records
    with pytest.raises(InputError, match="name yours with"):
        prepare(model("gpt2"), [{"question": "the", "answer": "cat"}], prompt="answer")


def test_the_summary_names_an_input_that_the_flags_leave_out(model, prepare):
    folder = model("t5")
    rows = [{"instruction": "the", "input": given, "output": "sat"} for given in ("", "cat")]
    both = prepare(folder, rows, "seq2seq", prompt="instruction", completion="output")
    assert both.forms == ['"instruction" and "output"', 'without "input"']
    one = prepare(folder, rows, "seq2seq", prompt="instruction")
    assert one.records == prepare(folder, rows, "seq2seq").records != both.records


@pytest.mark.parametrize(
    ("row", "options", "remark"),
    [
        ({"instruction": "a", "question": "b", "output": "c"}, {}, 'without "question"'),
        ({"prompt": "a", "completion": "b", "label": False}, {}, 'without "label"'),
        ({"question": "a", "sentence": "b", "label": 1}, {"task": "classification"}, '"question"'),
        ({"question": "a", "answer": ""}, {}, "empty answers"),
        ({"input_ids": [5], "text": "a"}, {"text": "txet"}, 'rows without "txet"'),
    ],
)
def test_the_summary_names_what_may_be_a_slip(model, prepare, row, options, remark):
    assert remark in prepare(model("bert"), [row], **options).forms[-1]


def test_an_empty_text_gives_way_to_another_for_its_role(model, prepare):
    folder, row = model("gpt2"), {"question": "the", "context": 12345, "answer": "cat"}
    result = prepare(folder, [{"input": "", "solution": "", "system": ""} | row])
    assert result.records == prepare(folder, [row | {"context": "12345"}]).records
    assert result.forms == ['"question" and "answer" and "system" and "context"']


def test_every_row_is_used_or_counted(model, prepare):
    rows = [
        {"question": "the", "answer": "cat", "text": None},
        {"question": None, "answer": None, "text": "cat"},
        {"question": "the", "answer": float("nan")},
        {"question": None, "answer": "cat"},
        {"question": "", "answer": ""},
        {"messages": [{"role": "user", "content": "the"}]},
        {},
    ]
    result = prepare(model("gpt2"), rows)
    assert result.places == ["line 1", "line 2"]
    assert result.forms == ['"question" and "answer"', '"text"']
    assert result.skipped == {"with no answer": 2, "with no prompt": 1, "with no text": 2}


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ({"text": 3}, {}, 'a string "text"'),
        ({"text": "\ud83d"}, {}, "surrogates"),
        ({"text": "a", "Text": "b"}, {}, '"text" and "Text" could both'),
        ({"q": "a", "a": "b"}, {}, 'the columns are "q", "a"; .*--prompt-column'),
        ({"text": "a"}, {"text": "body"}, 'no column "body" for --text-column'),
        ({"text": "a", "y": 1}, {"label": "y"}, "--label-column does not suit"),
        ({"text": "a"}, {"task": "seq2seq"}, '"prompt" and "completion"'),
        ({"text": "a", "labels": [0, 1]}, {"task": "classification"}, "multi-label"),
    ],
)
def test_a_row_that_does_not_fit_is_named(model, prepare, row, options, cause):
    with pytest.raises(InputError, match=rf"a\.jsonl, line 1: .*{cause}"):
        prepare(model("gpt2"), [row], **options)


def test_the_config_supplies_an_eos_that_the_tokenizer_lacks(model):
    config = {"model_type": "llama", "eos_token_id": [7, 8]}
    assert load_tokenizer(model("gpt2", eos=None, config=config)).eos == 7
    assert load_tokenizer(model("gpt2", config=config)).eos == EOS


def test_data_must_suit_the_model(model, prepare, tmp_path):
    (tmp_path / "a.txt").write_text("cat")
    with pytest.raises(InputError, match='"prompt" and "completion"'):
        prepare(model("t5"), tmp_path / "a.txt", "seq2seq")
    with pytest.raises(InputError, match="no EOS"):
        prepare(model("gpt2", eos=None), [{"text": "cat"}])
