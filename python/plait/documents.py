"""Turns plain text and JSON Lines of text into records: rows of "input_ids", as a user may write.

A record may also have "line", for messages; "divisible", for running text that may go on in another
row; and "continues", when its ids lengthen the record before it.
"""

import enum
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers  # type: ignore[import-untyped]

from plait.errors import InputError
from plait.stream import encode_stream
from plait.tokenizer import Tokenizer

Record = dict[str, Any]

NO_LABEL = -100
ROWS_AT_ONCE = 256  # the tokenizer works on them in parallel


class Task(enum.Enum):
    CAUSAL_LM = "causal_lm"
    SEQ2SEQ = "seq2seq"
    MASKED_LM = "masked_lm"
    CLASSIFICATION = "classification"


FIELDS_FOR = {
    Task.CAUSAL_LM: '"text", or "prompt" and "completion"',
    Task.SEQ2SEQ: '"prompt" and "completion"',
    Task.MASKED_LM: '"text"',
    Task.CLASSIFICATION: '"text" and "label"',
}


def text_records(path: Path, tokenizer: Tokenizer, task: Task) -> Iterator[Record]:
    """The whole file as one document, in pieces."""
    if task not in (Task.CAUSAL_LM, Task.MASKED_LM):
        raise InputError(
            f"{path} is plain text, but this model needs JSON Lines with {FIELDS_FOR[task]}"
        )

    try:
        with path.open(encoding="utf-8-sig", newline="") as text:
            if all(line.isspace() for line in iter(lambda: text.read(4096), "")):
                return
            text.seek(0)

            ids: list[int] = []
            for number, ids in enumerate(filter(None, encode_stream(tokenizer.backend, text))):
                if number == 0:
                    yield {"input_ids": _opened(ids, tokenizer), "divisible": True}
                else:
                    yield {"input_ids": ids, "continues": True}
            if ids:
                yield {"input_ids": _ending(ids, tokenizer, task), "continues": True}
    except UnicodeDecodeError:
        for _ in _lines(path):  # finds the line at fault, and refuses it
            pass
        raise


@dataclass(frozen=True)
class _Row:
    line: int
    texts: list[str]  # to tokenize, each on its own
    label: object = None


def row_records(path: Path, tokenizer: Tokenizer, task: Task) -> Iterator[Record]:
    """A document for each row that has text."""
    rows = (row for row in _rows(path, task) if row.texts)
    while batch := list(itertools.islice(rows, ROWS_AT_ONCE)):
        texts = [text for row in batch for text in row.texts]
        encodings = iter(tokenizer.backend.encode_batch_fast(texts, add_special_tokens=False))
        for row in batch:
            own = [next(encodings) for _ in row.texts]
            yield {"line": row.line, **_record(row, own, tokenizer, task)}


def _record(
    row: _Row, encodings: list[tokenizers.Encoding], tokenizer: Tokenizer, task: Task
) -> Record:
    if task is Task.CLASSIFICATION:
        whole = tokenizer.backend.post_process(*encodings)
        return {"input_ids": whole.ids, "token_type_ids": whole.type_ids, "label": row.label}

    first, last = (_opened(encodings[which].ids, tokenizer) for which in (0, -1))
    last = last + _ending(last, tokenizer, task)
    if len(encodings) == 1:
        # The engine refuses a class that a masked LM would leave unused.
        label = {"label": row.label} if task is Task.MASKED_LM and row.label is not None else {}
        return {"input_ids": last, "divisible": True, **label}
    if task is Task.SEQ2SEQ:
        return {"input_ids": first + _ending(first, tokenizer, task), "labels": last}

    # A token that spans the end of the prompt and the start of the completion is labelled.
    pairs = zip(first, last[:-1], strict=False)
    prompt = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return {"input_ids": last, "labels": [NO_LABEL] * prompt + last[prompt:]}


def _opened(ids: list[int], tokenizer: Tokenizer) -> list[int]:
    """A text that spells out its own BOS does not get a second one."""
    return ids if ids[: len(tokenizer.opening)] == tokenizer.opening else tokenizer.opening + ids


def _ending(ids: list[int], tokenizer: Tokenizer, task: Task) -> list[int]:
    """What must follow `ids` to end a document."""
    if task is Task.MASKED_LM:
        ending = tokenizer.closing
    elif tokenizer.eos is not None:
        ending = [tokenizer.eos]
    else:
        raise InputError(
            'the model has no EOS with which to end a document; set "eos_token" in its '
            'tokenizer_config.json, or "eos_token_id" in its config.json'
        )
    return [] if ids[-len(ending) :] == ending else ending


def _rows(path: Path, task: Task) -> Iterator[_Row]:
    for number, line in _lines(path):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            yield _Row(number, _texts(fields, task), fields.get("label", fields.get("labels")))
        except (ValueError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"the JSON is invalid or truncated (column {error.colno}: {error.msg})"
            raise InputError(f"{path}, line {number}: {cause}; mend or remove the line") from error


def _texts(fields: object, task: Task) -> list[str]:
    if not isinstance(fields, dict):
        raise ValueError("this is not a JSON object")

    def has(key: str) -> bool:
        return fields.get(key) is not None

    def string(key: str) -> str:
        value = fields.get(key)
        if not isinstance(value, str):
            raise ValueError(f'the row needs a string "{key}"')
        value.encode()  # refuses half a surrogate pair, which JSON can spell
        return value

    if has("input_ids"):
        raise ValueError('a row of "input_ids" cannot follow rows of text in one file')
    if has("prompt") and has("completion") and task in (Task.CAUSAL_LM, Task.SEQ2SEQ):
        prompt, completion = string("prompt"), string("completion")
        # A decoder meets the two as one text, whose tokens may differ from those of its parts.
        return [prompt, completion if task is Task.SEQ2SEQ else prompt + completion]
    if not has("text") or task is Task.SEQ2SEQ:
        raise ValueError(f"this model needs rows with {FIELDS_FOR[task]}")
    if task is Task.CLASSIFICATION:
        return [string("text"), *([string("text_pair")] if has("text_pair") else [])]
    return [string("text")] if string("text").strip() else []


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                yield number, line.decode("utf-8-sig")
            except UnicodeDecodeError as error:
                raise InputError(
                    f"{path}, line {number}: byte {error.start + 1} is not valid UTF-8; "
                    "convert the file to UTF-8, as with iconv"
                ) from error
