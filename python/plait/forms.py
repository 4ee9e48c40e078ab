"""Recognizes the form of a row by the names of its columns."""

import enum
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from plait.errors import RowError


class Task(enum.Enum):
    CAUSAL_LM = "causal_lm"
    SEQ2SEQ = "seq2seq"
    MASKED_LM = "masked_lm"
    CLASSIFICATION = "classification"


class Form(enum.Enum):
    TOKENS = enum.auto()
    TEXT = enum.auto()
    CLASS = enum.auto()
    CHAT = enum.auto()
    COMPLETION = enum.auto()  # a text and its continuation
    QUESTION = enum.auto()
    ALPACA = enum.auto()


# For each role in a form, the columns that may fill it. The first form that fits a row wins.
Roles = dict[str, tuple[str, ...]]

TOKENS: list[tuple[Form, Roles]] = [(Form.TOKENS, {"input_ids": ("input_ids",)})]
TEXTS: list[tuple[Form, Roles]] = [(Form.TEXT, {"text": ("text",)})]
CHATS: list[tuple[Form, Roles]] = [
    (Form.CHAT, {"messages": ("messages", "conversations", "conversation")})
]
PAIRS: list[tuple[Form, Roles]] = [
    (Form.COMPLETION, {"prompt": ("prompt",), "completion": ("completion",)}),
    (Form.ALPACA, {"prompt": ("instruction",), "completion": ("output", "response")}),
    (
        Form.QUESTION,
        {
            "prompt": ("question", "prompt", "query", "problem", "input"),
            "completion": ("response", "solution", "answer", "output"),
        },
    ),
]
LABEL = ("label", "labels")
CLASSES: list[tuple[Form, Roles]] = [
    (Form.CLASS, {"text": ("text",), "text_pair": ("text_pair",), "label": LABEL}),
    (Form.CLASS, {"text": ("sentence1",), "text_pair": ("sentence2",), "label": LABEL}),
    (Form.CLASS, {"text": ("premise",), "text_pair": ("hypothesis",), "label": LABEL}),
    (Form.CLASS, {"text": ("text", "sentence"), "label": LABEL}),
]
FORMS_FOR = {
    Task.CAUSAL_LM: CHATS + PAIRS + TEXTS,
    Task.SEQ2SEQ: PAIRS,
    Task.MASKED_LM: TEXTS,
    Task.CLASSIFICATION: CLASSES,
}

_OF_CHATS: Roles = {
    "system": ("system", "system_prompt"),
    "tools": ("tools",),
    "variables": ("chat_template_kwargs",),
}
_OF_QUESTIONS: Roles = _OF_CHATS | {"context": ("input", "context"), "history": ("history",)}
OPTIONAL_ROLES = {
    Form.CHAT: _OF_CHATS,
    Form.COMPLETION: _OF_CHATS,
    Form.QUESTION: _OF_QUESTIONS,
    Form.ALPACA: _OF_QUESTIONS,
}
_MEANINGFUL = {
    "functions",  # OpenAI's older form of "tools"
    *(name for names in _OF_QUESTIONS.values() for name in names),
    *(name for _, roles in CHATS + PAIRS + CLASSES for names in roles.values() for name in names),
}

NEEDS = {
    Task.CAUSAL_LM: '"text", "messages", or "prompt" and "completion"',
    Task.SEQ2SEQ: '"prompt" and "completion"',
    Task.MASKED_LM: '"text"',
    Task.CLASSIFICATION: '"text" and "label"',
}
FLAGS = {
    Task.CAUSAL_LM: "--text-column, --messages-column, or --prompt-column and --completion-column",
    Task.SEQ2SEQ: "--prompt-column and --completion-column",
    Task.MASKED_LM: "--text-column, and for a classifier --label-column",
    Task.CLASSIFICATION: "--text-column and --label-column",
}


@dataclass(frozen=True)
class Layout:
    form: Form
    columns: dict[str, str]  # by role, as the file spells them


@functools.lru_cache(maxsize=1024)
def plain_name(column: str) -> str:
    """The same for "Text Pair" and "text_pair"."""
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


class Recognizer:
    def __init__(self, task: Task, named: Mapping[str, str]) -> None:
        """`named` has the columns that the user's flags give to some roles."""
        self.task = task
        self.named = named
        chosen: Roles = {role: (plain_name(column),) for role, column in named.items()}
        self._of_text = [
            (form, _without(roles, chosen) | chosen)
            for form, roles in FORMS_FOR[task]
            if chosen.keys() <= set(roles)
        ]
        tokens = TOKENS
        if "label" in chosen:
            labelled = [(form, roles | {"label": chosen["label"]}) for form, roles in TOKENS]
            tokens = labelled if task is Task.CLASSIFICATION else []

        # Token ids win, unless a flag names a text beside them.
        names_text = chosen.keys() - {"label"}
        self._forms = self._of_text + tokens if names_text else tokens + self._of_text
        self._find = functools.lru_cache(maxsize=256)(self._first_that_fits)

    def usefulness(self, columns: tuple[str, ...]) -> int:
        layout = self._find(columns)
        return len(layout.columns) if layout else 0

    def layout_of(self, fields: Mapping[str, Any]) -> Layout:
        # In a table of several forms, each row has every column, and nulls in the other forms'.
        filled = tuple(column for column, value in fields.items() if value is not None)
        layout = self._find(filled) or self._find(tuple(fields))
        if layout is None:
            raise RowError(self._explain(tuple(fields)))

        # An empty text gives way to another column for the same role.
        for empty in [column for column in layout.columns.values() if fields[column] == ""]:
            rest = tuple(column for column in filled if column != empty)
            other = self._find(rest)
            if other and (other.form, other.columns.keys()) == (layout.form, layout.columns.keys()):
                layout, filled = other, rest
        return layout

    def _first_that_fits(self, columns: tuple[str, ...]) -> Layout | None:
        for form, roles in self._forms:
            found = _fill(roles, columns)
            if len(found) == len(roles):
                others = tuple(column for column in columns if column not in found.values())
                return Layout(form, found | _fill(OPTIONAL_ROLES.get(form, {}), others))
        return None

    def _explain(self, columns: tuple[str, ...]) -> str:
        shown = ", ".join(f'"{column:.40}"' for column in columns[:12]) or "none"
        present = [plain_name(column) for column in columns]
        flags = {role: f"--{role.replace('_', '-')}-column" for role in self.named}

        if not self._of_text:
            return (
                f"{' with '.join(flags.values())} does not suit this model; use {FLAGS[self.task]}"
            )
        for role, column in self.named.items():
            if plain_name(column) not in present:
                return f'there is no column "{column}" for {flags[role]}; the columns are {shown}'
        return (
            f"this model needs rows with {NEEDS[self.task]}, but the columns are {shown}; "
            f"name yours with {FLAGS[self.task]}"
        )


def _without(roles: Roles, chosen: Roles) -> Roles:
    """A column that a flag has given one role fills no other by its name."""
    taken = {name for names in chosen.values() for name in names}
    return {
        role: tuple(name for name in names if name not in taken) for role, names in roles.items()
    }


def unread_columns(layout: Layout, fields: Mapping[str, Any]) -> list[str]:
    """Those with a value, which the row's form leaves out though their names mean something."""
    read = layout.columns.values()
    return [
        column
        for column, value in fields.items()
        if plain_name(column) in _MEANINGFUL and column not in read and value not in (None, "", [])
    ]


def _fill(roles: Roles, columns: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for role, names in roles.items():
        for name in names:
            matches = [column for column in columns if plain_name(column) == name]
            if len(matches) > 1:
                raise RowError(
                    f'the columns "{matches[0]}" and "{matches[1]}" could both be the {role}; '
                    "rename one of them"
                )
            if matches:
                found[role] = matches[0]
                break
    return found
