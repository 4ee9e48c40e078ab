"""Makes an example to learn from out of a row of any form."""

import enum
import math
import re
from dataclasses import dataclass, field
from typing import Any

from plait.errors import RowError
from plait.forms import Form, Layout, Task, plain_name
from plait.messages import Message, is_answer, read_messages, structured

NO_LABEL = -100  # in place of a label, at a token that no loss covers

# The prompts of Stanford Alpaca (Taori et al., 2023).
ALPACA = (
    "Below is an instruction that describes a task. Write a response that appropriately completes "
    "the request.\n\n### Instruction:\n{}\n\n### Response:\n"
)
ALPACA_WITH_INPUT = (
    "Below is an instruction that describes a task, paired with an input that provides further "
    "context. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{}\n\n### Input:\n{}\n\n### Response:\n"
)

# What the engine reads or refuses in a row of token ids.
TOKEN_LISTS = (
    *("input_ids", "labels", "attention_mask", "token_type_ids", "position_ids"),
    *("completion_mask", "assistant_masks", "loss_mask", "label_ids", "decoder_input_ids"),
)

WHOLE_NUMBER = re.compile(r"([-+]?\d{1,18})(\.0*)?", re.ASCII)


class Chats(enum.Enum):
    """Which prompts and completions become a chat."""

    NONE = "none"
    QUESTIONS = "questions"  # all but those in columns named "prompt" and "completion"
    ALL = "all"


@dataclass(frozen=True)
class Tokens:
    fields: dict[str, Any]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Labelled:
    texts: list[str]  # one, or a pair
    label: str


@dataclass(frozen=True)
class Completion:
    prompt: str
    completion: str


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    variables: dict[str, Any] = field(default_factory=dict)  # for the template, such as "tools"


@dataclass(frozen=True)
class Skipped:
    reason: str  # completes "3 rows ..."


Example = Tokens | Text | Labelled | Completion | Chat


class _Cells:
    """A row's values by their roles."""

    def __init__(self, fields: dict[str, Any], layout: Layout) -> None:
        self.columns = layout.columns
        self.values = {role: _or_none(fields[column]) for role, column in layout.columns.items()}

    def text(self, role: str) -> str:
        value = self.values.get(role)
        if role in ("completion", "context") and type(value) in (int, float):
            return str(value)
        if not isinstance(value, str | None):
            is_column = isinstance(value, dict) and "0" in value
            advice = 'write it with orient="records"' if is_column else "mend or remove it"
            raise RowError(f'the row needs a string "{self.columns[role]}"; {advice}')
        return value or ""

    def structure(self, role: str) -> Any:
        return structured(self.values.get(role) or None, self.columns.get(role, role))

    def messages(self, role: str, speaker: str) -> list[Message]:
        """The messages in a cell, or its text as one."""
        if role == "messages" or isinstance(self.values[role], list):
            return read_messages(self.values[role], self.columns[role])
        return [{"role": speaker, "content": self.text(role)}]


def example_of(
    fields: dict[str, Any], layout: Layout, task: Task, chats: Chats
) -> Example | Skipped:
    if layout.form is Form.TOKENS:
        return _tokens(fields, layout)

    cells = _Cells(fields, layout)
    if all(value in (None, "", []) for value in cells.values.values()):
        return Skipped("with no text")
    if layout.form is Form.TEXT:
        return Text(cells.text("text")) if cells.text("text").strip() else Skipped("with no text")
    if layout.form is Form.CLASS:
        return _labelled(cells)
    if layout.form is Form.CHAT:
        return _chat(cells, cells.messages("messages", "") if cells.values["messages"] else [])
    return _pair(cells, layout.form, task, chats)


def label_name(value: object) -> str:
    """The same for 1, 1.0 and "1", since a table cannot tell them apart. Empty for no label."""
    if not isinstance(value, str | int | float | None):
        raise RowError("a label must be one name or number; Plait lacks multi-label classification")

    name = "" if _or_none(value) is None else str(value).strip()
    if whole := WHOLE_NUMBER.fullmatch(name):
        return str(int(whole[1]))
    return name.lower() if name.lower() in ("true", "false") else name


def label_column(fields: dict[str, Any], layout: Layout) -> str | None:
    """In a row of token ids, "labels" is the class only if it is one number."""
    if layout.form is not Form.TOKENS or "label" in layout.columns:
        return layout.columns.get("label")
    columns = {plain_name(column): column for column in fields}
    if "labels" in columns and isinstance(fields[columns["labels"]], int | float):
        return columns.get("label", columns["labels"])
    return columns.get("label")


def _tokens(fields: dict[str, Any], layout: Layout) -> Tokens:
    plain = {plain_name(column): value for column, value in fields.items()}
    kept = {key: structured(plain[key], key) for key in TOKEN_LISTS if key in plain}
    column = label_column(fields, layout)
    if label := label_name(column and fields[column]):
        return Tokens(kept | {"label": int(label) if WHOLE_NUMBER.fullmatch(label) else label})
    return Tokens(kept)


def _labelled(cells: _Cells) -> Labelled | Skipped:
    label = label_name(cells.values["label"])
    if not label:
        return Skipped("with no label")
    if cells.values["text"] is None:
        return Skipped("with no text")
    pair = [cells.text("text_pair")] if cells.text("text_pair") else []
    return Labelled([cells.text("text"), *pair], label)


def _pair(cells: _Cells, form: Form, task: Task, chats: Chats) -> Completion | Chat | Skipped:
    if cells.values["completion"] is None:
        return Skipped("with no answer")
    if cells.values["prompt"] is None:
        return Skipped("with no prompt")

    names = [plain_name(cells.columns[role]) for role in ("prompt", "completion")]
    is_chat = chats is Chats.ALL or (chats is Chats.QUESTIONS and names != ["prompt", "completion"])
    has_messages = any(isinstance(cells.values[role], list) for role in ("prompt", "completion"))
    needs_chat = has_messages or cells.structure("history")
    if task is Task.CAUSAL_LM and (is_chat or needs_chat):
        return _chat(cells, _history(cells) + _exchange(cells))
    if needs_chat:
        raise RowError("the row is a chat, which only a causal model can learn; give plain strings")

    prompt, context = cells.text("prompt"), cells.text("context")
    if task is Task.SEQ2SEQ:
        prompt = _paragraphs(prompt, context)
    elif form is Form.ALPACA:
        prompt = ALPACA_WITH_INPUT.format(prompt, context) if context else ALPACA.format(prompt)
    elif form is Form.QUESTION:
        prompt = _paragraphs(prompt, context) + "\n"
    return Completion(_paragraphs(cells.text("system"), prompt), cells.text("completion"))


def _exchange(cells: _Cells) -> list[Message]:
    asked = cells.messages("prompt", "user")
    if asked:
        asked[-1]["content"] = _paragraphs(asked[-1]["content"], cells.text("context"))
    # Answers within a prompt are given, and not learned.
    given = [message | {"weight": 0} if is_answer(message) else message for message in asked]
    answered = cells.messages("completion", "assistant")
    repeats_prompt = answered[: len(asked)] == asked  # as the "chosen" of preferences often does
    return given + (answered[len(asked) :] if repeats_prompt else answered)


def _history(cells: _Cells) -> list[Message]:
    """Earlier exchanges in Alpaca's form."""
    pairs = cells.structure("history") or []
    if not isinstance(pairs, list) or any(type(two) is not list or len(two) != 2 for two in pairs):
        raise RowError('"history" must be a list of [question, answer]; mend or remove the row')
    turns = (zip(("user", "assistant"), pair, strict=True) for pair in pairs)
    messages = [{"role": role, "content": text} for turn in turns for role, text in turn]
    return read_messages(messages, "history")


def _chat(cells: _Cells, messages: list[Message]) -> Chat | Skipped:
    if not any(map(is_answer, messages)):
        return Skipped("with no answer")
    if cells.text("system") and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": cells.text("system")}, *messages]

    variables, tools = cells.structure("variables") or {}, cells.structure("tools")
    if not isinstance(variables, dict):
        raise RowError('"chat_template_kwargs" must be an object; mend or remove the row')
    return Chat(messages, variables | {"tools": tools} if tools else variables)


def _or_none(value: Any) -> Any:
    """pandas writes a missing value as NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
