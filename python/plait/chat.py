"""Renders a chat with the model's template, and finds its answers in the text."""

import contextlib
import datetime
import functools
import json
import os
import re
from pathlib import Path
from typing import Any

from plait.clock import CLOCK, stopped_at
from plait.errors import InputError, RowError
from plait.messages import CALLS, Message, calls_in, is_answer
from plait.tokenizer import Tokenizer

Span = tuple[int, int]  # of characters

GENERATION_MARKER = re.compile(r"\{%-?\s*generation\s*-?%\}")
STAND_IN = "\ue000answer\ue001"  # within characters for private use, which no template writes
QUESTION: Message = {"role": "user", "content": "?"}
MARKED_ANSWER: Message = {"role": "assistant", "content": STAND_IN}


def read_templates(folder: Path) -> dict[str, str]:
    """A model's templates by name. Most have only "default", and a base model may have none."""
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (folder / "chat_template.jinja").exists():
        files["default"] = folder / "chat_template.jinja"
    if files:
        return {name: path.read_text(encoding="utf-8") for name, path in files.items()}

    settings = folder / "tokenizer_config.json"
    try:
        stored = json.loads(settings.read_bytes()).get("chat_template") or []
        if isinstance(stored, str):
            return {"default": stored}
        return {entry["name"]: entry["template"] for entry in stored}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{settings} is damaged ({error}); download it again") from error


def _replaced(messages: list[Message], index: int, other: Message) -> list[Message]:
    return [*messages[:index], other, *messages[index + 1 :]]


class ChatTemplate:
    def __init__(self, templates: dict[str, str], tokenizer: Tokenizer) -> None:
        self._templates = templates
        self._tokenizer = tokenizer

    def render(self, messages: list[Message], /, **variables: Any) -> str:
        return self._render(messages, variables)[0]

    def attempt(self, messages: list[Message], variables: dict[str, Any]) -> str | None:
        """None if the template fails."""
        with contextlib.suppress(RowError):
            return self.render(messages, **variables)
        return None

    def render_prompt(self, messages: list[Message], variables: dict[str, Any]) -> str:
        """As far as the start of the answer to them."""
        return self._render(messages, variables | {"add_generation_prompt": True})[0]

    def render_with_answers(
        self, messages: list[Message], /, **variables: Any
    ) -> tuple[str, list[Span]]:
        """Each span reaches to the end of the answer's stop token."""
        for index, message in enumerate(messages):
            if calls_in(message):
                messages = self._showing_calls(messages, index, variables)
        text, marked = self._render(messages, variables, with_markers=True)
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        answers = [index for index in turns if is_answer(messages[index])]

        if len(marked) == len(turns):
            spans = [span for index, span in zip(turns, marked, strict=True) if index in answers]
        elif marked and answers == turns:
            spans = marked
        else:
            spans = [self._find_answer(text, messages, index, variables) for index in answers]

        return text, [(begin, self._closed(text, end)) for begin, end in spans]

    @functools.cached_property
    def closing(self) -> tuple[str, int | None]:
        """What follows a last answer, as far as its stop token, and that token if there is one."""
        rest = self._after([QUESTION, MARKED_ANSWER])
        if rest is None:
            self.render([QUESTION, MARKED_ANSWER])  # for its own error, if it has one
            raise RowError("the chat template leaves answers out; give another --chat-template")
        closing, stop = self._through_added_token(rest)

        # That token may only close an answer's text, and EOS then every turn.
        eos = self._tokenizer.eos
        name = None if eos is None else self._tokenizer.backend.id_to_token(eos)
        if name and stop not in (None, eos):
            longer = closing + name
            if rest.startswith(longer) and self._after_earlier_answer.startswith(longer):
                return longer, eos
        return closing, stop

    def _closed(self, text: str, end: int) -> int:
        closings = (self.closing[0], self._earlier_closing)
        return end + next((len(each) for each in closings if text.startswith(each, end)), 0)

    @functools.cached_property
    def _earlier_closing(self) -> str:
        """Some templates end an answer that is not the last as they end a question."""
        closing, stop = self._through_added_token(self._after_earlier_answer)
        after_question = self._after([QUESTION | {"content": STAND_IN}]) or ""
        has_stops = stop is not None and self.closing[1] is not None
        return closing if has_stops and after_question.startswith(closing) else ""

    @functools.cached_property
    def _after_earlier_answer(self) -> str:
        return self._after([QUESTION, MARKED_ANSWER, QUESTION]) or ""

    def _after(self, probe: list[Message]) -> str | None:
        """What the template writes after the stand-in. A few require a system message."""
        text = self.attempt(probe, {}) or self.attempt([QUESTION | {"role": "system"}, *probe], {})
        _, found, rest = (text or "").partition(STAND_IN)
        return rest if found else None

    def _through_added_token(self, text: str) -> tuple[str, int | None]:
        added = self._tokenizer.backend.get_added_tokens_decoder()
        for token in self._tokenizer.encode_bare(text).ids:
            if token in added and (name := added[token].content).strip() and name in text:
                return text[: text.index(name) + len(name)], token
        return text, None

    def _showing_calls(
        self, messages: list[Message], index: int, variables: dict[str, Any]
    ) -> list[Message]:
        """Some templates write a message's calls only if its content is null, and some never."""

        def shows_calls(chat: list[Message], text: str | None) -> bool:
            bare = {key: value for key, value in chat[index].items() if key not in CALLS}
            return text not in (None, self.attempt(_replaced(chat, index, bare), variables))

        if shows_calls(messages, self.render(messages, **variables)):
            return messages
        if not messages[index]["content"]:
            with_null = _replaced(messages, index, messages[index] | {"content": None})
            if shows_calls(with_null, self.attempt(with_null, variables)):
                return with_null
        raise RowError(
            f'the chat template leaves out the "{calls_in(messages[index])}" of message '
            f'{index + 1}; give another --chat-template, or write the calls into "content"'
        )

    def _find_call(
        self, text: str, messages: list[Message], index: int, variables: dict[str, Any]
    ) -> Span:
        """For a template that takes no plain answer in its place, as Mistral's."""
        prompt = self.render_prompt(messages[:index], variables)
        so_far = self.render(messages[: index + 1], **variables)
        call = so_far.removeprefix(prompt)
        places = [match.span() for match in re.finditer(re.escape(call), text)]
        if not so_far.startswith(prompt) or len(places) < so_far.count(call):
            raise RowError(f"the chat template hides where message {index + 1} is; remove the row")
        return places[so_far.count(call) - 1]

    def _find_answer(
        self, text: str, messages: list[Message], index: int, variables: dict[str, Any]
    ) -> Span:
        """An answer is the part of the text that changes when another takes its place.

        Rendering only the chat so far would not do, because many templates treat the last turn
        differently.
        """
        other = _replaced(messages, index, MARKED_ANSWER)
        try:
            before, found, after = self.render(other, **variables).partition(STAND_IN)
        except RowError:
            if not calls_in(messages[index]):
                raise
            return self._find_call(text, messages, index, variables)
        if not found:
            raise RowError(f"the chat template leaves out message {index + 1}; remove the row")
        begin = len(before if text.startswith(before) else os.path.commonprefix([before, text]))
        kept = after if text.endswith(after) else os.path.commonprefix([after[::-1], text[::-1]])

        # The model also has to write what the template puts between its prompt and the answer.
        if index > 0:
            prompt = self.render_prompt(messages[:index], variables)
            if text.startswith(prompt):
                begin = min(begin, len(prompt))
        return begin, max(begin, len(text) - len(kept))

    def _render(
        self, messages: list[Message], variables: dict[str, Any], with_markers: bool = False
    ) -> tuple[str, list[Span]]:
        from transformers.utils.chat_template_utils import render_jinja_template

        for_tools = variables.get("tools") and self._templates.get("tool_use")
        template = for_tools or self._templates["default"]
        with_markers = with_markers and GENERATION_MARKER.search(template) is not None
        arguments: dict[str, Any] = self._tokenizer.named_tokens | variables
        if isinstance(arguments.get(CLOCK), datetime.date):
            template = stopped_at(arguments.pop(CLOCK), template)
        try:
            rendered: Any = render_jinja_template(
                [messages],
                chat_template=template,
                return_assistant_tokens_mask=with_markers,
                **arguments,
            )
        except Exception as error:  # a template can raise whatever an expression can
            raise RowError(
                f"the chat template fails ({error}); mend the chat, or give another --chat-template"
            ) from error
        (text,), marked = rendered
        return text, marked[0] if with_markers else []
