"""The prompts of `plait generate` have the tokens that training would give them."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from harness import GENERIC_TOKENIZER, tiny_config, with_tokenizer, write_config, write_rows
from plait.conversation import Conversation
from plait.errors import InputError
from plait.examples import Chats
from plait.forms import Task


@pytest.fixture
def prompted(tmp_path):
    def prompted(folder, rows, task="causal_lm", **columns):
        file = write_rows(tmp_path / "prompts.jsonl", rows) if isinstance(rows, list) else rows
        opened = Conversation(folder, Task(task), Chats.QUESTIONS, columns).open([], [file], "")
        return [row["ids"] for row in opened["rows"]]

    return prompted


@pytest.mark.parametrize("design", ["gpt2", "llama", "t5"])
@pytest.mark.parametrize("text", ["the cat", "<s>the cat"])
def test_a_text_has_one_bos_and_no_eos(model, prepare, prompted, design, text):
    folder, rows = model(design), [{"text": text}]
    (trained,) = prepare(folder, rows).records
    assert prompted(folder, rows) == [trained["input_ids"][:-1]]


def test_a_table_gives_its_rows_and_any_other_file_its_lines(model, prompted, tmp_path, capsys):
    def saved(name, contents):
        (tmp_path / name).write_text(contents)
        return tmp_path / name

    folder = model("gpt2")
    rows = [{"question": "the, cat", "answer": "sat"}, {"question": "cat", "answer": None}]
    expected = prompted(folder, [{"question": row["question"]} for row in rows])
    assert prompted(folder, saved("a.csv", 'question,answer\n"the, cat",sat\ncat,')) == expected
    assert prompted(folder, saved("b.csv", "Question\nthe, cat\ncat")) == expected
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert prompted(folder, tmp_path / "a.parquet") == expected

    lines = prompted(folder, [{"text": "the, cat"}, {"text": "cat"}])
    assert "warning" not in capsys.readouterr().err
    assert prompted(folder, saved("c.csv", "the, cat\ncat")) == lines
    assert "each whole line is a prompt" in capsys.readouterr().err
    with pytest.raises(InputError, match="not a JSON object"):
        prompted(folder, saved("a.json", '["the", "cat"]'))


def test_a_null_answer_leaves_the_frame_of_its_column(model, prompted):
    rows = [{"prompt": "cat", "response": answer} for answer in ("sat", None, float("nan"))]
    answered, *others = prompted(model("gpt2"), rows)
    assert others == [answered] * 2
    assert prompted(model("gpt2"), [{"prompt": "cat"}]) != [answered]


@pytest.mark.parametrize("types", [[0, 2, 0], [0, -1, 0], [0, 1.5, 0], [0, "a", 0], [0, 1], 7])
def test_token_types_that_the_model_lacks_are_refused(model, prompted, types):
    folder, row = model("bert"), {"input_ids": [5, 6, 7], "token_type_ids": [0, 1, 1]}
    assert prompted(folder, [row], "classification") == [[5, 6, 7]]
    with pytest.raises(InputError, match="token_type_ids"):
        prompted(folder, [row | {"token_type_ids": types}], "classification")


def test_padding_is_dropped(model, prompted):
    row = {"input_ids": [0, 5, 6, 0], "attention_mask": [0, 1, 1, 0]}
    assert prompted(model("gpt2"), [row]) == [[5, 6]]
    with pytest.raises(InputError, match="attention_mask"):
        prompted(model("gpt2"), [row | {"attention_mask": [1]}])


def test_a_chat_may_hold_control_tokens_unless_the_tokenizer_keeps_them_out(prompted, tmp_path):
    folder = with_tokenizer(write_config(tmp_path / "model", tiny_config()))
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}</s>")
    plain, forged = ([{"messages": [{"role": "user", "content": text}]}] for text in ("a", "a</s>"))
    (ids,) = prompted(folder, plain)
    assert prompted(folder, forged) == [[*ids, ids[-1]]]

    settings = GENERIC_TOKENIZER | {"sanitize_control_tokens": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert prompted(folder, plain) == [ids]
    with pytest.raises(InputError, match="holds the token </s>"):
        prompted(folder, forged)


def test_rows_may_have_the_runs_own_columns_or_the_usual_ones(model, prompted):
    folder = model("bert")
    rows = [{"title": "cat", "text": "sat"}, {"title": "cat", "mood": 1}, {"text": "cat"}]
    expected = prompted(folder, rows[2:], "classification")
    assert prompted(folder, rows, "classification", text="title", label="mood") == expected * 3

    folder = model("gpt2")
    rows = [{"asked": "cat", "told": "sat"}, {"asked": "cat"}]
    expected = prompted(folder, [{"prompt": "cat"}])
    assert prompted(folder, rows, prompt="asked", completion="told") == expected * 2
