"""Rows with an image beside their text. In the text it is a marker, which the engine expands."""

import contextlib
import dataclasses
import functools
import json
import re
from pathlib import Path
from typing import Any

from plait.chat import STAND_IN, ChatTemplate, Span, read_templates
from plait.documents import Encoder, Record
from plait.errors import InputError, RowError
from plait.examples import NO_LABEL, Chat, Completion, Example, Text
from plait.forms import plain_name
from plait.messages import Message
from plait.tokenizer import Tokenizer, read_settings

MARKER = "<image>"
COLUMNS = ("image", "images", "image_path", "image_file", "file_name")
AROUND_MARKER = re.compile(rf"\n?({MARKER})\n?")

JOINING_PARTS = (
    "{% set joined = namespace(messages=[]) %}{% for message in messages %}{% set content %}"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content or [] %}"
    "{{ '<image>\\n' if part.type == 'image' else part.text }}{% endfor %}{% endif %}{% endset %}"
    "{% set joined.messages = joined.messages + [dict(message, content=content)] %}{% endfor %}"
    "{% set messages = joined.messages %}"
)


def split_off_image(fields: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """The row with a marker for each image among a message's parts, and the image's path."""
    paths: list[object] = []

    def as_text(value: Any) -> Any:
        if isinstance(value, list):
            return [as_text(element) for element in value]
        if not isinstance(value, dict):
            return value
        if value.get("type") != "image":
            return {key: as_text(inner) for key, inner in value.items()}
        paths.extend(value.get(key) for key in ("image", "path", "url"))
        return {"type": "text", "text": MARKER + "\n"}

    rest = {}
    for column, value in fields.items():
        if plain_name(column) in COLUMNS:
            paths.extend(_paths_in(value))
        else:
            rest[column] = as_text(value)

    if not all(isinstance(path, str | None) for path in paths):
        raise RowError('its "image" must be the path of a file')
    named = {str(path) for path in paths if path}
    if len(named) > 1:
        raise RowError("Plait reads one image in a row; divide it")
    return rest, named.pop() if named else None


def _paths_in(value: Any) -> list[Any]:
    """A cell of CSV holds a list as JSON, and the Hub's Parquet may name a file in a struct."""
    if isinstance(value, str) and value.startswith("["):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    return [
        each["path"]
        if isinstance(each, dict) and each.get("path") and not each.get("bytes")
        else each
        for each in (value if isinstance(value, list) else [value])
    ]


def with_marker(example: Example) -> Example:
    """An image that the text does not place goes before it."""

    def marked(text: str) -> str:
        return text if MARKER in text else f"{MARKER}\n{text}"

    match example:
        case Text(text):
            return Text(marked(text))
        case Completion(prompt, completion):
            return Completion(marked(prompt), completion)
        case Chat(messages) if not any(MARKER in message["content"] for message in messages):
            first = next((at for at, each in enumerate(messages) if each["role"] == "user"), 0)
            changed = messages[first] | {"content": marked(messages[first]["content"])}
            return dataclasses.replace(
                example, messages=[*messages[:first], changed, *messages[first + 1 :]]
            )
    return example


class PartsTemplate(ChatTemplate):
    """A processor's template, which takes a message's content as a list of texts and images."""

    def understands_parts(self) -> bool:
        try:
            text = self.render([{"role": "user", "content": STAND_IN}])
        except RowError:
            return False
        return STAND_IN in text and "'type'" not in text

    def _render(
        self, messages: list[Message], variables: dict[str, Any], with_markers: bool = False
    ) -> tuple[str, list[Span]]:
        in_parts = [message | {"content": _parts(message["content"])} for message in messages]
        return super()._render(in_parts, variables, with_markers)


def read_processors_templates(folder: Path) -> dict[str, str]:
    older = folder / "chat_template.json"  # where processors once kept theirs
    if (folder / "chat_template.jinja").exists() or not older.exists():
        return read_templates(folder)
    try:
        return {"default": read_settings(older)["chat_template"]}
    except KeyError as error:
        raise InputError(f"{older} is damaged ({error}); download it again") from error


def taking_parts(template: str, tokenizer: Tokenizer) -> str:
    """A template for text gets a preamble, so that a processor can give it lists of parts."""
    is_ready = PartsTemplate({"default": template}, tokenizer).understands_parts()
    return template if is_ready else JOINING_PARTS + template


class PicturedEncoder(Encoder):
    @functools.cached_property
    def templates(self) -> dict[str, str]:
        return read_processors_templates(self.folder)

    @functools.cached_property
    def template(self) -> ChatTemplate | None:
        if "default" not in self.templates:
            return None
        in_parts = PartsTemplate(self.templates, self.tokenizer)
        if in_parts.understands_parts():
            return in_parts
        return ChatTemplate(self.templates, self.tokenizer)

    def _chat(self, chat: Chat) -> Record:
        """Unlike a tokenizer, a processor puts BOS before a chat whose template does not."""
        record = super()._chat(chat)
        ids = self._opened(record["input_ids"])
        unlabelled = [NO_LABEL] * (len(ids) - len(record["labels"]))
        return {"input_ids": ids, "labels": unlabelled + record["labels"]}


def _parts(content: str) -> list[dict[str, str]]:
    return [
        {"type": "image"} if piece == MARKER else {"type": "text", "text": piece}
        for piece in AROUND_MARKER.split(content)
        if piece
    ]
