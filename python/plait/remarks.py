"""Says in a run's summary how a file's rows were read, and what in them may be a slip."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from plait.chat import STAND_IN, ChatTemplate
from plait.documents import Encoder
from plait.errors import RowError
from plait.examples import Chat, Completion, Example
from plait.forms import Form, Layout, Recognizer, unread_columns
from plait.messages import calls_in, is_answer

MOST_FORMS = 4

# Whether a chat shows the fault, or None if it has nothing that could.
Trial = Callable[[Chat, ChatTemplate], bool | None]


def _hides_system(chat: Chat, template: ChatTemplate) -> bool | None:
    """Some templates write it only in a chat that ends with a question."""
    first, *others = chat.messages
    if first["role"] != "system":
        return None
    text = template.attempt([first | {"content": STAND_IN}, *others], chat.variables)
    return text is not None and STAND_IN not in text


def _hides_tools(chat: Chat, template: ChatTemplate) -> bool | None:
    if not chat.variables.get("tools"):
        return None
    text = template.attempt(chat.messages, chat.variables)
    without = template.attempt(chat.messages, chat.variables | {"tools": None})
    return text is not None and text == without


def _quotes_arguments(chat: Chat, template: ChatTemplate) -> bool | None:
    """OpenAI's files hold a call's arguments as text, and most templates expect an object."""
    match next(filter(None, (message.get("tool_calls") for message in chat.messages)), None):
        case [{"function": {"arguments": str(given)}} | {"arguments": str(given)}, *_]:
            with contextlib.suppress(RowError):  # which encoding the row will report
                text, _ = template.render_with_answers(chat.messages, **chat.variables)
                return json.dumps(given, ensure_ascii=False) in text
    return None


TRIALS: dict[str, Trial] = {
    "no system messages, since the chat template leaves them out": _hides_system,
    "no tools, since the chat template leaves them out": _hides_tools,
    'calls whose "arguments" are text, which the chat template quotes again': _quotes_arguments,
}
EMPTY_ANSWERS = "some empty answers, which teach the model to stop at once"


class Remarks:
    def __init__(self, encoder: Encoder, recognizer: Recognizer, said: list[str]) -> None:
        """Each remark that it adds to `said` completes "read ..."."""
        self._encoder = encoder
        self._recognizer = recognizer
        self._said = said
        self._layouts: list[Layout] = []
        self._trials = dict(TRIALS)

    def see(self, fields: dict[str, Any], layout: Layout, example: Example) -> None:
        if layout not in self._layouts and len(self._layouts) < MOST_FORMS:
            self._layouts.append(layout)
            self._say(self._describe(layout, example))
        if layout.form is not Form.TOKENS:
            for column in unread_columns(layout, fields):
                self._say(f'without "{column}"')
        if _has_empty_answer(example):
            self._say(EMPTY_ANSWERS)

        # Rendering takes time, so the first chat that could show a fault speaks for its file.
        if isinstance(example, Chat) and (template := self._encoder.template):
            for remark, trial in list(self._trials.items()):
                if (is_shown := trial(example, template)) is not None:
                    del self._trials[remark]
                    self._say(remark if is_shown else "")

    def _say(self, remark: str) -> None:
        if remark and remark not in self._said:
            self._said.append(remark)

    def _describe(self, layout: Layout, example: Example) -> str:
        if layout.form is Form.TOKENS:
            named = [
                f'"{name}"' for role, name in self._recognizer.named.items() if role != "label"
            ]
            return f'"input_ids" in rows without {" and ".join(named)}' if named else ""

        form = " and ".join(f'"{column}"' for column in layout.columns.values())
        if isinstance(example, Chat):
            form += " as a chat"
        elif layout.form is Form.ALPACA:
            form += " in Alpaca's form"
        return form


def _has_empty_answer(example: Example) -> bool:
    match example:
        case Completion(_, completion):
            return not completion
        case Chat(messages):
            answers = filter(is_answer, messages)
            return any(not each["content"] and not calls_in(each) for each in answers)
    return False
