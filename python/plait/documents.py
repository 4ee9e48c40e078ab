"""Turns examples and plain text into records: rows of "input_ids", as a user may write them.

A record may also have "divisible", for running text that may go on in another row; "continues",
when its ids lengthen the record before it; "paired", when it is made of two texts; and "cut", the
number of tokens that it has lost.
"""

import datetime
import functools
import io
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.chat import ChatTemplate, read_templates
from plait.clock import CLOCK
from plait.errors import InputError, RowError
from plait.examples import NO_LABEL, Chat, Completion, Example, Labelled, Text, Tokens
from plait.formats.data_file import SURROGATE
from plait.forms import Task
from plait.stream import WINDOW, Readable, encode_stream
from plait.tokenizer import Tokenizer, load_tokenizer, read_settings

Record = dict[str, Any]


class Encoder:
    """Opens the tokenizer only when it meets text, so a model without one can read token ids."""

    def __init__(
        self, folder: Path, task: Task, seq: int | None = None, date: datetime.date | None = None
    ) -> None:
        """A classifier's pairs of texts are cut to `seq` tokens. Chats are of `date`, or today."""
        self.folder = folder
        self.task = task
        self.seq = seq
        self.date = date or datetime.date.today()

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.folder)

    @functools.cached_property
    def classes(self) -> list[str]:
        """A classifier's, in order."""
        names = read_settings(self.folder / "config.json").get("id2label") or {}
        return [str(names.get(str(place))) for place in range(len(names))]

    @functools.cached_property
    def templates(self) -> dict[str, str]:
        return read_templates(self.folder)

    @functools.cached_property
    def template(self) -> ChatTemplate | None:
        return ChatTemplate(self.templates, self.tokenizer) if "default" in self.templates else None

    @property
    def writes_date(self) -> bool:
        return any(CLOCK in template for template in self.templates.values())

    def variables_for(self, chat: Chat) -> dict[str, Any]:
        """For the template, whose clock stands still so that the tokens can be made again."""
        return {CLOCK: self.date} | chat.variables

    @property
    def stop_token(self) -> int | None:
        """Which ends a chat's answers."""
        stop = self.template.closing[1] if self.template else None
        return self.tokenizer.eos if stop is None else stop

    def record(self, example: Example) -> Record:
        match example:
            case Tokens(fields):
                return fields
            case Text(text):
                return {"input_ids": self._document(text), "divisible": True}
            case Labelled():
                return self._labelled(example)
            case Completion(prompt, completion) if self.task is Task.SEQ2SEQ:
                return {"input_ids": self._document(prompt), "labels": self._document(completion)}
            case Completion():
                return self._completion(example)
            case Chat():
                return self._chat(example)

    def text_records(self, text: Readable) -> Iterator[Record]:
        """A whole file as one document, in pieces."""
        ids: list[int] = []
        for number, ids in enumerate(filter(None, encode_stream(self.tokenizer.backend, text))):
            if number == 0:
                yield {"input_ids": self._opened(ids), "divisible": True}
            else:
                yield {"input_ids": ids, "continues": True}
        if ids:
            yield {"input_ids": self._ending(ids), "continues": True}

    def unfinished(self, text: str) -> list[int]:
        """The start of a document."""
        return self._opened(self._ids(text))

    def _completion(self, example: Completion) -> Record:
        # A decoder meets the two as one text, whose tokens may differ from those of its parts.
        ids = self._document(example.prompt + example.completion)

        # A token that spans the end of the prompt and the start of the completion is labelled.
        pairs = zip(self.unfinished(example.prompt), ids[:-1], strict=False)
        prompt = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        return {"input_ids": ids, "labels": [NO_LABEL] * prompt + ids[prompt:]}

    def _chat(self, chat: Chat) -> Record:
        if self.template is None:
            raise RowError(
                "the row is a chat, but the model has no chat template; add --chat-template chatml"
            )
        text, answers = self.template.render_with_answers(chat.messages, **self.variables_for(chat))

        # The template writes BOS itself if the model wants one.
        encoding = self.tokenizer.encode_bare(checked_text(text))
        ids, offsets = encoding.ids, encoding.offsets
        labels = [NO_LABEL] * len(ids)
        for begin, end in answers:
            first = bisect_right(offsets, begin, key=lambda offset: offset[1])
            last = bisect_left(offsets, end, key=lambda offset: offset[0])
            labels[first:last] = ids[first:last]

        # Under a template with no stop token, the model would never learn to stop.
        _, stop = self.template.closing
        ending = self._ending(ids) if stop is None and answers[-1][1] == len(text) else []
        return {"input_ids": ids + ending, "labels": labels + ending}

    def _labelled(self, example: Labelled) -> Record:
        backend, texts = self.tokenizer.backend, [checked_text(text) for text in example.texts]
        whole = kept = backend.encode(*texts)

        # The engine cuts at the end, where a long first text would leave nothing of the second.
        if (
            len(texts) == 2
            and self.seq
            and backend.num_special_tokens_to_add(True) < self.seq < len(whole)
        ):
            backend.enable_truncation(self.seq)
            kept = backend.encode(*texts)
            backend.no_truncation()
        return {
            "input_ids": kept.ids,
            "token_type_ids": self.tokenizer.types_of(kept),
            "label": example.label,
            "cut": len(whole) - len(kept),
        } | ({"paired": True} if len(texts) == 2 else {})

    def _document(self, text: str) -> list[int]:
        ids = self.unfinished(text)
        return ids + self._ending(ids)

    def _ids(self, text: str) -> list[int]:
        backend = self.tokenizer.backend
        if len(checked_text(text)) > WINDOW:  # at once, each character would take hundreds of bytes
            return list(itertools.chain(*encode_stream(backend, io.StringIO(text, newline=""))))
        ids: list[int] = backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def _opened(self, ids: list[int]) -> list[int]:
        """A text that spells out its own BOS does not get a second one."""
        opening = self.tokenizer.opening
        return ids if ids[: len(opening)] == opening else opening + ids

    def _ending(self, ids: list[int]) -> list[int]:
        """What must follow `ids` to end a document."""
        if self.task is Task.MASKED_LM:
            ending = self.tokenizer.closing
        elif self.tokenizer.eos is not None:
            ending = [self.tokenizer.eos]
        else:
            raise InputError(
                'the model has no EOS with which to end a document; set "eos_token" in its '
                'tokenizer_config.json, or "eos_token_id" in its config.json'
            )
        return [] if ids[-len(ending) :] == ending else ending


def checked_text(text: str) -> str:
    if not text.isascii() and SURROGATE.search(text):
        raise RowError("the text has half a pair of surrogates, such as \\ud83d; mend the row")
    return text
