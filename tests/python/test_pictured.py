"""Rows with an image, in each form, against transformers' LlavaProcessor."""

import json

import pytest

import pictures
from harness import NO_LABEL, write_rows
from plait.errors import InputError
from plait.examples import Chats
from plait.forms import Recognizer, Task
from plait.new_template import give_template
from plait.pictured import PicturedEncoder
from plait.prepare import Notes, prepare_file

OF_PARTS = (
    "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
    "{{ '<image>\n' if part.type == 'image' else part.text }}{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
OF_STRINGS = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
ASKED = [{"type": "image"}, {"type": "text", "text": "the cat"}]
ANSWER = {"role": "assistant", "content": [{"type": "text", "text": "sat"}]}
CHAT = [{"role": "user", "content": ASKED}, ANSWER]
SAME_CHAT = [
    {"messages": CHAT, "images": ["a.png"]},
    {"messages": [{"role": "user", "content": [ASKED[0] | {"path": "a.png"}, ASKED[1]]}, ANSWER]},
    {
        "conversations": [
            {"from": "human", "value": "<image>\nthe cat"},
            {"from": "gpt", "value": "sat"},
        ],
        "image": "a.png",
    },
    {"Question": "the cat", "Answer": "sat", "Image": "a.png"},
    {"question": "the cat", "answer": "sat", "file_name": "a.png"},
    {"question": "the cat", "answer": "sat", "images": '["a.png"]'},
    {"question": "the cat", "answer": "sat", "image": {"bytes": None, "path": "a.png"}},
]


def records_of(folder, rows):
    path, task = write_rows(folder / "a.jsonl", rows), Task.CAUSAL_LM
    encoder = PicturedEncoder(folder, task)
    output = prepare_file(path, encoder, Recognizer(task, {}), Chats.QUESTIONS, Notes())
    return [json.loads(line) for lines in output for line in lines.splitlines()]


@pytest.mark.parametrize("template", [OF_PARTS, OF_STRINGS], ids=["parts", "strings"])
def test_every_form_of_a_chat_has_the_processors_ids(model, template):
    from transformers import AutoTokenizer, CLIPImageProcessorPil, LlavaProcessor

    folder = model("llama", special=["<image>"], config=pictures.LLAVA)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    processor = LlavaProcessor(CLIPImageProcessorPil(), tokenizer, chat_template=OF_PARTS)
    expected = processor.tokenizer(processor.apply_chat_template(CHAT))["input_ids"]

    records = records_of(folder, SAME_CHAT)
    assert len(records) == len(SAME_CHAT)
    for record in records:
        assert (record["input_ids"], record["image"]) == (expected, "a.png")
        learned = [label for label in record["labels"] if label != NO_LABEL]
        assert "".join(tokenizer.convert_ids_to_tokens(learned)).lstrip("▁") == "sat</s>"


@pytest.mark.parametrize("template", [OF_PARTS, OF_STRINGS], ids=["parts", "strings"])
def test_a_new_template_suits_the_processor(model, tmp_path, template):
    from transformers import AutoTokenizer, CLIPImageProcessorPil, LlavaProcessor

    lender = model("llama")
    (lender / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    give_template(
        model("llama", special=["<image>"], config=pictures.LLAVA), str(lender), tmp_path / "new"
    )

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "new")
    processor = LlavaProcessor(
        CLIPImageProcessorPil(), tokenizer, chat_template=tokenizer.chat_template
    )
    assert processor.apply_chat_template(CHAT) == "user: <image>\nthe cat</s>assistant: sat</s>"


def test_a_caption_follows_its_image_and_a_row_may_have_none(model):
    folder = model("gpt2", special=["<image>"], config=pictures.LLAVA)
    rows = [{"text": "cat", "image": "a.png"}, {"text": "<image>\ncat"}, {"text": "a", "image": ""}]
    caption, spelled, plain = records_of(folder, rows)
    assert caption["input_ids"] == spelled["input_ids"]
    assert "image" not in plain

    for image, message in [(["a", "b"], "one image in a row"), ({"bytes": 1}, "path of a file")]:
        with pytest.raises(InputError, match=f"line 1: .*{message}"):
            records_of(folder, [{"text": "cat", "image": image}])
