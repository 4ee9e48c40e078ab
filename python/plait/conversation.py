"""The text side of `plait generate`: prompts to tokens, and answers back to text."""

import contextlib
import json
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress
from pathlib import Path
from typing import Any

from plait.documents import Encoder, checked_text
from plait.errors import InputError, RowError
from plait.examples import (
    Chat,
    Chats,
    Completion,
    Example,
    Labelled,
    Skipped,
    Text,
    Tokens,
    example_of,
)
from plait.formats.columnar import is_columnar, read_columnar
from plait.formats.data_file import DataFile
from plait.formats.headers import find_header
from plait.formats.json_rows import read_json, starts_like_json
from plait.formats.row import Row, Usefulness
from plait.formats.tables import TABLE_SUFFIXES, read_table
from plait.forms import Form, Recognizer, Task
from plait.messages import Message, read_messages
from plait.tokenizer import Json, read_settings

Prompt = str | dict[str, Any]  # a text, or a row as in training

# A row may lack its answer. With one of these it is recognized, and framed, as in training.
STAND_INS: list[dict[str, Any]] = [{}, {"completion": "."}, {"output": "."}, {"label": 0}]


def prompts_in(path: Path, usefulness: Usefulness) -> Iterator[tuple[str, Prompt]]:
    """Each row of a file of rows, or each line of any other, with where it stands."""
    if not path.exists():
        raise InputError(f"--prompts {path}: there is no such file")
    if not path.is_file():
        raise InputError(f"--prompts {path} is a folder or a pipe; save the prompts in a file")
    with DataFile(path) as file:
        if (rows := _rows_in(file, usefulness)) is not None:
            yield from ((f"{path}, {place}", fields) for place, fields in rows)
            return
        if file.suffix in TABLE_SUFFIXES:
            print(
                f'plait: warning: {path} does not begin with a header such as "prompt", so each '
                "whole line is a prompt",
                file=sys.stderr,
            )
        for number, line in enumerate(file.open_text().lines(), start=1):
            if line.strip():
                yield f"{path}, line {number}", line.rstrip("\n")


def _rows_in(file: DataFile, usefulness: Usefulness) -> Iterator[Row] | None:
    """A table without a known header is a list of prompts, whatever its name."""
    if is_columnar(file):
        return read_columnar(file)
    sample = file.sample()
    if starts_like_json(sample) or (file.suffix == ".json" and sample.lstrip().startswith("[")):
        return read_json(file.open_text())
    header = find_header(file, usefulness, within=1) if file.suffix in TABLE_SUFFIXES else None
    return read_table(file, header, Counter()) if header and usefulness(header.names) else None


class Conversation:
    def __init__(
        self, folder: Path, task: Task, chats: Chats, named: Mapping[str, str] | None = None
    ) -> None:
        """`named` has the columns that the run's flags gave to some roles."""
        self._folder = folder
        self._task = task
        self._chats = chats
        self._readings = [(Recognizer(task, {}), stand_in) for stand_in in STAND_INS]
        if named:
            answers = [{named[role]: "0"} for role in ("completion", "label") if role in named]
            own = Recognizer(task, named)
            self._readings[:0] = [(own, stand_in) for stand_in in [{}, *answers, *STAND_INS]]
        self._encoder = Encoder(folder, task)
        self._config = read_settings(folder / "config.json")
        is_encoder = task in (Task.MASKED_LM, Task.CLASSIFICATION)
        self._token_types: int = self._config.get("type_vocab_size", 2) if is_encoder else 1
        settings = read_settings(folder / "tokenizer_config.json")
        self._keeps_controls_out = bool(settings.get("sanitize_control_tokens"))
        self._has_text = False
        self._has_chat = False

    def open(self, texts: list[str], files: list[str], system: str) -> Json:
        """Every prompt's tokens, and those that end an answer."""
        prompts: list[tuple[str, Prompt]] = [("--prompt", text) for text in texts]
        for path in files:
            prompts += prompts_in(Path(path), self._usefulness)
        if not prompts:
            raise InputError(f"{', '.join(files)} holds no prompt; write one on each line")

        rows = []
        for number, (place, prompt) in enumerate(prompts):
            try:
                ids, types = self._encode(self._example(prompt), system)
                picks = self._picks(ids)
            except RowError as error:
                raise InputError(f"{place}: {error}") from error
            rows += [{"ids": ids, "types": types, "pick": pick, "number": number} for pick in picks]
        return {"rows": rows, "stops": self._stops()}

    def spell(self, before: list[int], ids: list[int]) -> str:
        """Some tokenizers drop the space that starts a text, so it is spelt after `before`."""
        if self._task is Task.CLASSIFICATION:
            return str(self._config.get("id2label", {}).get(str(ids[0]), f"LABEL_{ids[0]}"))
        if not self._has_text and not any(self._folder.glob("tokenizer*")):
            return " ".join(map(str, ids))

        # Part of a character would spoil all the bytes that follow it.
        decode = self._encoder.tokenizer.backend.decode
        endings = (before[-count:] for count in range(1, len(before) + 1))
        before = next((each for each in endings if "\ufffd" not in decode(each)), before[-1:])
        whole, start = decode(before + ids), decode(before)
        return str(whole[len(start) :] if whole.startswith(start) else decode(ids))

    def _usefulness(self, columns: tuple[str, ...]) -> int:
        row = dict.fromkeys(columns)
        return max(own.usefulness(tuple(row | stand_in)) for own, stand_in in self._readings)

    def _example(self, prompt: Prompt) -> Example:
        is_plain = self._chats is Chats.NONE or self._task is not Task.CAUSAL_LM
        if isinstance(prompt, str):
            as_chat = not is_plain and self._encoder.template is not None
            return Chat([{"role": "user", "content": prompt}]) if as_chat else Text(prompt)

        for recognizer, stand_in in self._readings:
            fields, layout = prompt | stand_in, None
            with contextlib.suppress(RowError):
                layout = recognizer.layout_of(fields)
            if layout is None:
                continue
            if layout.form is Form.CHAT:  # it need not end in an answer
                column = layout.columns["messages"]
                messages = _asked(read_messages(fields[column], column))
                fields = fields | {column: [*messages, {"role": "assistant", "content": "."}]}
            if (answer := layout.columns.get("completion")) and type(fields[answer]) is not list:
                fields = fields | {answer: "."}  # it may be null

            has_template = (
                layout.form is not Form.TOKENS and not is_plain and self._encoder.template
            )
            example = example_of(
                fields, layout, self._task, self._chats if has_template else Chats.NONE
            )
            if not isinstance(example, Skipped):
                return example
        raise RowError('the row has no prompt; give "prompt", "messages" or a row as in training')

    def _encode(self, example: Example, system: str) -> tuple[list[int], list[int]]:
        if system and not isinstance(example, Chat):
            raise RowError("--system is for chats, and this prompt is none; leave it out")
        match example:
            case Tokens(fields):
                return _unpadded(fields, self._token_types)
            case Chat():
                texts = [self._render(example, system)]
            case Text(text) | Completion(text):
                texts = [text]
            case Labelled(texts):
                pass

        self._has_text = True
        if self._task is Task.CAUSAL_LM and not isinstance(example, Chat):
            ids, types = self._encoder.unfinished(texts[0]), []
        else:
            encoding = self._encoder.tokenizer.backend.encode(
                *map(checked_text, texts), add_special_tokens=not isinstance(example, Chat)
            )
            ids = encoding.ids
            types = self._encoder.tokenizer.types_of(encoding) if self._token_types > 1 else []
        if not ids:
            raise RowError("the prompt has no tokens; give some text to go on from")
        return ids, types

    def _render(self, chat: Chat, system: str) -> str:
        if self._encoder.template is None:
            raise RowError("this is a chat, but the model has no chat template; give a text")
        self._has_chat = True
        messages = _asked(chat.messages)
        if system and not any(message["role"] == "system" for message in messages):
            messages = [{"role": "system", "content": system}, *messages]
        if self._keeps_controls_out:
            self._refuse_controls(json.dumps([messages, chat.variables], ensure_ascii=False))
        return self._encoder.template.render_prompt(messages, chat.variables)

    def _refuse_controls(self, given: str) -> None:
        """transformers would spell them out, so that a user's text cannot begin another turn."""
        template = "".join(self._encoder.templates.values())
        for token in self._encoder.tokenizer.backend.get_added_tokens_decoder().values():
            name = token.content
            if name.strip() and name in given and (token.special or name in template):
                raise RowError(
                    f'the chat holds the token {name}, which "sanitize_control_tokens" in '
                    'tokenizer_config.json keeps out; remove it, or give "input_ids"'
                )

    def _picks(self, ids: list[int]) -> list[int]:
        if self._task is not Task.MASKED_LM:
            return [0]
        tokenizer = self._encoder.tokenizer
        name = tokenizer.named_tokens.get("mask_token", "[MASK]")
        mask = tokenizer.backend.token_to_id(name)
        if mask not in ids:
            raise RowError(f"the prompt has nothing to predict; put {name} in place of a word")
        return [place for place, token in enumerate(ids) if token == mask]

    def _stops(self) -> list[int]:
        settings = self._config | read_settings(self._folder / "generation_config.json")
        configured = settings.get("eos_token_id")
        stops = list(configured) if isinstance(configured, list) else [configured]
        if self._has_text:
            stops.append(self._encoder.tokenizer.eos)
        if self._has_chat and self._encoder.template:
            stops.append(self._encoder.template.closing[1])
        return [stop for stop in stops if isinstance(stop, int)]


def _unpadded(fields: dict[str, Any], token_types: int) -> tuple[list[int], list[int]]:
    """A row's ids, and their types."""
    ids = fields.get("input_ids")
    if not isinstance(ids, list) or not ids or any(type(each) is not int for each in ids):
        raise RowError('"input_ids" must be a list of whole numbers; mend the row')

    mask = fields.get("attention_mask") or [1] * len(ids)
    if not isinstance(mask, list) or len(mask) != len(ids) or not any(mask):
        raise RowError('"attention_mask" must mark each token, and keep some; mend it')

    types = fields.get("token_type_ids") or [0] * len(ids)
    is_aligned = isinstance(types, list) and len(types) == len(ids)
    if not is_aligned or any(each not in range(token_types) for each in types):
        raise RowError(
            f'"token_type_ids" must give each token a whole number below {token_types}; mend it'
        )
    return list(compress(ids, mask)), list(compress(map(int, types), mask))


def _asked(messages: list[Message]) -> list[Message]:
    """A row of training data ends in the answer that is now wanted from the model."""
    return messages[:-1] if messages and messages[-1]["role"] == "assistant" else messages


def converse(conversation: Conversation, requests: Iterator[str]) -> Iterator[str]:
    """The first request has the prompts, and each later one some tokens to spell."""
    yield json.dumps(conversation.open(**json.loads(next(requests))))
    for request in requests:
        yield json.dumps(conversation.spell(*json.loads(request)))
