"""A chat must have apply_chat_template's tokens, with labels on answers and stop tokens."""

import itertools
import json
import re
from pathlib import Path

import pyarrow.parquet
import pytest
import tokenizers
from transformers import AutoTokenizer

from harness import NO_LABEL
from plait.errors import InputError
from plait.new_template import give_template

SPECIAL = ["<|im_start|>", "<|im_end|>"]

# Each has generation markers, which the tests also take out.
TEMPLATES = {
    "chatml": (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}"
        "{% else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    ),
    # It writes its own BOS, trims, and moves the system message into the last question.
    "instructions": (
        "{{ bos_token }}{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}"
        "[INST] {{ messages[0].content if loop.revindex < 3 }}{{ m.content }} [/INST]"
        "{% else %}{% generation %}{{ ' ' + m.content | trim + eos_token }}{% endgeneration %}"
        "{% endif %}{% endfor %}"
    ),
    # Only the last answer has a block of thoughts.
    "thinking": (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
        "{% generation %}{{ '<think></think>' if loop.last }}{{ m.content + '<|im_end|>' }}"
        "{% endgeneration %}{% else %}{{ m.content + '<|im_end|>' }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    ),
}


def chat(*contents):
    roles = itertools.cycle(["user", "assistant"])
    return [{"role": next(roles), "content": content} for content in contents]


SYSTEM = [{"role": "system", "content": "it's naïve"}]
THREE_TURNS = SYSTEM + chat("the cat", "the cat", "sat?", "日本語 🙂 sat ", "assistant", "user")


def without_markers(template):
    return re.sub(r"{% (end)?generation %}", "", template)


def reference(folder, messages, template=None):
    tokens = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, chat_template=template, return_assistant_tokens_mask=True
    )
    pairs = zip(tokens.input_ids, tokens.assistant_masks, strict=True)
    return {"input_ids": tokens.input_ids, "labels": [t if on else NO_LABEL for t, on in pairs]}


def trained(folder, record):
    """The text of each run of labels."""
    decode = AutoTokenizer.from_pretrained(folder).decode
    runs = itertools.groupby(record["labels"], lambda label: label != NO_LABEL)
    return [decode(list(run)) for is_trained, run in runs if is_trained]


@pytest.fixture
def chatml(model):
    return model("gpt2", template=without_markers(TEMPLATES["chatml"]), special=SPECIAL)


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("design", ["gpt2", "llama"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_labels_equal_the_assistant_mask(model, prepare, name, design, marked):
    template = TEMPLATES[name] if marked else without_markers(TEMPLATES[name])
    folder = model(design, template=template, special=SPECIAL)
    (record,) = prepare(folder, [{"messages": THREE_TURNS}]).records

    assert record == reference(folder, THREE_TURNS, TEMPLATES[name])
    assert record["input_ids"].count(0) == (name == "instructions")  # BOS


@pytest.mark.parametrize("name", ["instructions", "chatml"])
def test_offsets_without_their_spaces_give_the_same_labels(model, prepare, name):
    """Under such a tokenizer, transformers' own mask loses an answer that starts with a space."""
    folder = model("gpt2", template=TEMPLATES[name], special=SPECIAL)
    rows = [{"messages": THREE_TURNS}, {"messages": chat("a", "    b ")}]
    expected = prepare(folder, rows).records
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.post_processor = tokenizers.processors.ByteLevel(trim_offsets=True)
    backend.save(str(folder / "tokenizer.json"))
    assert prepare(folder, rows).records == expected


@pytest.mark.parametrize(("where", "is_hidden"), [("loop.last", True), ("loop.first", False)])
def test_a_system_message_that_the_template_leaves_out_is_noted(model, prepare, where, is_hidden):
    template = TEMPLATES["instructions"].replace("loop.revindex < 3", where)
    rows = [{"messages": THREE_TURNS[1:]}, {"messages": THREE_TURNS}]
    forms = prepare(model("gpt2", template=template), rows).forms
    assert any("no system messages" in form for form in forms) == is_hidden


def test_a_real_chat_model(hub_model, prepare):
    folder = Path(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"))
    (record,) = prepare(folder, [{"messages": THREE_TURNS[1:]}]).records

    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert record["input_ids"] == tokenizer.apply_chat_template(THREE_TURNS[1:]).input_ids
    assert trained(folder, record) == [m["content"] + "<|im_end|>" for m in THREE_TURNS[2::2]]


SHAREGPT = [{"from": "human", "value": "the cat"}, {"from": "gpt", "value": "sat"}]
PARTS = [{"role": "User", "content": [{"type": "text", "text": "the cat"}], "name": None}]


@pytest.mark.parametrize(
    ("row", "options", "messages"),
    [
        ({"conversations": SHAREGPT, "system": "it's naïve"}, {}, SYSTEM + chat("the cat", "sat")),
        ({"turns": json.dumps(SHAREGPT)}, {"messages": "turns"}, chat("the cat", "sat")),
        ({"messages": PARTS + SHAREGPT[1:]}, {}, chat("the cat", "sat")),
        ({"question": "the cat", "answer": "sat"}, {}, chat("the cat", "sat")),
        ({"q": "the", "a": "sat"}, {"prompt": "q", "completion": "a"}, chat("the", "sat")),
        ({"prompt": "the", "completion": "sat"}, {"chats": "all"}, chat("the", "sat")),
        ({"prompt": SHAREGPT[:1], "completion": SHAREGPT[1:]}, {}, chat("the cat", "sat")),
        ({"prompt": "the cat", "completion": SHAREGPT}, {}, chat("the cat", "sat")),
        (
            {"instruction": "the", "input": "cat", "output": "sat", "history": [["a", "b"]]},
            {},
            chat("a", "b", "the\n\ncat", "sat"),
        ),
    ],
)
def test_other_forms_become_chats(chatml, prepare, row, options, messages):
    result = prepare(chatml, [row], **options)
    assert result.records == [reference(chatml, messages, TEMPLATES["chatml"])]
    assert result.forms[0].endswith("as a chat")


def test_some_pairs_stay_out_of_the_template(chatml, model, prepare):
    completion, question = {"prompt": "a", "completion": "b"}, {"question": "a", "answer": "b"}
    for row, chats in ((completion, "questions"), (question, "none")):
        assert prepare(chatml, [row], chats=chats).records == prepare(model("gpt2"), [row]).records
    with pytest.raises(InputError, match="no chat template of its own"):
        prepare(model("gpt2"), [completion], chats="all")


@pytest.mark.parametrize("template", [TEMPLATES["chatml"], without_markers(TEMPLATES["chatml"])])
def test_given_answers_are_not_learned(model, prepare, template):
    folder = model("gpt2", template=template, special=SPECIAL)
    a, b, c, d = chat("a", "b", "c", "d")
    rows = [{"messages": [a, b | {"weight": 0}, c, d]}, {"prompt": [a, b, c], "completion": [d]}]
    records = prepare(folder, rows).records
    assert [trained(folder, record) for record in records] == [["d<|im_end|>"]] * 2


def test_a_stop_token_is_learned_where_the_markers_or_the_template_lack_it(model, prepare):
    inside, outside = "+ '<|im_end|>' }}{% endgeneration %}", "}}{% endgeneration %}<|im_end|>"
    plain = "{% for m in messages %}{{ m.role + ':\\n' + m.content + '\\n' }}{% endfor %}"
    plain += "{{ 'assistant:\\n' if add_generation_prompt }}"
    for template, expected in (
        (TEMPLATES["chatml"].replace(inside, outside), ["b<|im_end|>", "d<|im_end|>"]),
        (plain, ["b\n", "d\n</s>"]),
    ):
        folder = model("gpt2", template=template, special=SPECIAL)
        (record,) = prepare(folder, [{"messages": chat("a", "b", "c", "d")}]).records
        assert trained(folder, record) == expected


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("<|im_end|></s>", ["b<|im_end|></s>", "d<|im_end|></s>"]),
        (
            "{{ '</s>' if loop.last and m.role == 'assistant' else '<|im_end|>' }}",
            ["b<|im_end|>", "d</s>"],
        ),
        ("<|im_end|>{{ '</s>' if loop.last }}", ["b<|im_end|>", "d<|im_end|>"]),
        ("{{ '</s>' if loop.last and m.role == 'assistant' }}", ["b", "d</s>"]),
        ("<|im_end|>\n{{ '</s>' if loop.last }}", ["b<|im_end|>", "d<|im_end|>"]),
    ],
)
def test_the_token_that_ends_a_turn_is_learned_in_every_turn(model, prepare, ending, expected):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    template += ending + "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    folder = model("gpt2", template=template, special=SPECIAL)
    (record,) = prepare(folder, [{"messages": chat("a", "b", "c", "d")}]).records
    assert trained(folder, record) == expected


def test_a_configs_eos_may_lie_beyond_the_tokenizer(model, prepare):
    config = {"model_type": "llama", "eos_token_id": 9999}
    folder = model("gpt2", eos=None, template=TEMPLATES["chatml"], special=SPECIAL, config=config)
    assert prepare(folder, [{"messages": THREE_TURNS}]).records == [reference(folder, THREE_TURNS)]


def test_a_template_may_require_a_system_message(model, prepare):
    strict = "{{ raise_exception('No system') if messages[0].role != 'system' }}"
    folder = model("gpt2", template=strict + TEMPLATES["chatml"], special=SPECIAL)
    assert prepare(folder, [{"messages": THREE_TURNS}]).records == [reference(folder, THREE_TURNS)]


def test_a_rows_variables_may_have_the_names_of_plaits_own(chatml, prepare):
    row = {"messages": THREE_TURNS}
    given = row | {"chat_template_kwargs": {"add_generation_prompt": False}}
    assert prepare(chatml, [given]).records == prepare(chatml, [row]).records
    with pytest.raises(InputError, match="template fails"):
        prepare(chatml, [row | {"chat_template_kwargs": {"messages": []}}])


@pytest.mark.parametrize(("start", "is_hidden"), [("{{ tools | tojson }}", False), ("", True)])
def test_tools_that_the_template_leaves_out_are_noted(model, prepare, start, is_hidden):
    folder = model("gpt2", template=start + TEMPLATES["chatml"])
    forms = prepare(folder, [{"messages": THREE_TURNS, "tools": [{"name": "add"}]}]).forms
    assert any("no tools" in form for form in forms) == is_hidden


def test_tools_reach_the_template_and_their_calls_are_learned(model, prepare):
    template = "{{ tools | tojson }}" + without_markers(TEMPLATES["chatml"]).replace(
        "{{ m.content +", "{{ m.tool_calls | tojson if m.tool_calls }}{{ m.content +"
    )
    folder, tools = model("gpt2", template=template, special=SPECIAL), [{"name": "add"}]
    call = {"role": "assistant", "content": "", "tool_calls": tools}
    messages = [*chat("a"), call, {"role": "tool", "content": "3"}, chat("a", "b")[1]]
    (record,) = prepare(folder, [{"messages": messages, "tools": tools}]).records

    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert record["input_ids"] == tokenizer.apply_chat_template(messages, tools=tools).input_ids
    assert trained(folder, record) == ['[{"name": "add"}]<|im_end|>', "b<|im_end|>"]


def calling(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


RESULT = {"role": "tool", "content": "3"}
CALLS = {
    # As DeepSeek's.
    "for_null": "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.tool_calls | tojson if m.content is not string else m.content }}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}",
    # As Mistral's, in which a call is no turn.
    "alternating": "{% for m in messages if m.role != 'tool' and not m.tool_calls %}"
    "{{ raise_exception('Roles must alternate') if (m.role == 'user') != loop.index is odd }}"
    "{% endfor %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.tool_calls | tojson if m.tool_calls else m.content }}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}",
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_are_learned_under_templates_that_set_them_apart(model, prepare, name):
    folder = model("gpt2", template=CALLS[name], special=SPECIAL)
    question, answer = chat("a", "b")
    messages = [question, calling("add"), RESULT, answer] * 2
    (record,) = prepare(folder, [{"messages": messages}]).records

    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages)
    assert record["input_ids"] == expected.input_ids
    assert trained(folder, record) == ['["add"]<|im_end|>', "b<|im_end|>"] * 2
    assert record["labels"][-1] != NO_LABEL


@pytest.mark.parametrize("arguments", [{"a": 1}, '{"a": 1}'])
def test_arguments_that_are_quoted_twice_are_noted(model, prepare, arguments):
    messages = [*chat("a"), calling({"function": {"name": "add", "arguments": arguments}})]
    forms = prepare(model("gpt2", template=CALLS["for_null"]), [{"messages": messages}]).forms
    assert any("quotes again" in form for form in forms) == isinstance(arguments, str)


OLDER_CALL = {"role": "assistant", "function_call": {"name": "add"}}


@pytest.mark.parametrize(
    ("messages", "template", "cause"),
    [
        ([*chat("a"), OLDER_CALL], TEMPLATES["chatml"], '"function_call" of message 2'),
        ([*chat("a"), calling("add")], TEMPLATES["chatml"], '"tool_calls" of message 2'),
        (chat("a", "b"), None, "add --chat-template"),
        (chat("a", "b"), "{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        (chat("a", "b"), "{{ messages[0].content }}", "leaves out message 2"),
        ([{"role": "narrator", "content": "a"}], None, 'message 1 has the role "narrator"'),
        (chat("a", [{"type": "image"}]), None, "message 2 needs text"),
        (["a"], None, "a list of objects"),
        ("[{'role': 'user'}]", None, "not valid JSON.*json.dumps"),
        (chat(*"ab" * 501), None, "limit of 1,000 messages"),
    ],
)
def test_a_bad_chat_is_named(model, prepare, messages, template, cause):
    with pytest.raises(InputError, match=rf"a\.jsonl, line 1: .*{cause}"):
        prepare(model("gpt2", template=template), [{"messages": messages}])


@pytest.mark.parametrize("kind", ["name", "file", "model"])
def test_a_base_model_takes_a_template_and_its_tokens(model, chatml, prepare, tmp_path, kind):
    base, out, file = model("gpt2"), tmp_path / "out", tmp_path / "a.jinja"
    file.write_text(TEMPLATES["chatml"], encoding="utf-16")
    words, added, stops = give_template(
        base, str({"name": "chatml", "file": file, "model": chatml}[kind]), out
    )

    assert (words, added) == (len(AutoTokenizer.from_pretrained(base)) + 2, 2)
    assert stops == [words - 1, 1]
    rows = [{"messages": THREE_TURNS}]
    assert prepare(out, rows).records == prepare(chatml, rows).records


def test_a_model_lends_its_template_for_tools_too(model, prepare, tmp_path):
    templates = {"default": TEMPLATES["chatml"], "tool_use": "<tools>" + TEMPLATES["chatml"]}
    listed = [{"name": name, "template": text} for name, text in templates.items()]
    lender = model("gpt2", template=listed, special=SPECIAL)
    with_more = model("gpt2", template=listed, special=["<tools>", *SPECIAL])
    _, added, _ = give_template(model("gpt2"), str(with_more), tmp_path / "out")
    assert added == len(SPECIAL)

    rows = [{"messages": THREE_TURNS}, {"messages": THREE_TURNS, "tools": [{"name": "add"}]}]
    plain, with_tools = prepare(tmp_path / "out", rows).records
    assert plain != with_tools and [plain, with_tools] == prepare(lender, rows).records


def test_tokens_that_a_template_puts_together_are_added(model, tmp_path):
    file = tmp_path / "a.jinja"
    file.write_text("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}")
    give_template(model("gpt2"), str(file), tmp_path / "out")
    added = AutoTokenizer.from_pretrained(tmp_path / "out").get_added_vocab()
    assert {"<|system|>", "<|user|>", "<|assistant|>", "<|end|>"} <= added.keys()


def test_parquet_gives_no_call_the_arguments_of_another(model, prepare, tmp_path):
    folder = model("gpt2", template=CALLS["for_null"], special=SPECIAL)
    rows = [{"messages": [*chat("a"), calling({key: 1})]} for key in ("city", "ticker")]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert prepare(folder, tmp_path / "a.parquet").records == prepare(folder, rows).records


def test_a_lent_token_that_is_not_special_stays_so(model, tmp_path):
    lender = model("gpt2", template=TEMPLATES["thinking"], special=SPECIAL)
    tokenizer = AutoTokenizer.from_pretrained(lender)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(lender)

    give_template(model("gpt2"), str(lender), tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = tokenizer.convert_tokens_to_ids(["<think>", "<|im_end|>"])
    assert tokenizer.decode(ids, skip_special_tokens=True) == "<think>"
