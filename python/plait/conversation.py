"""The text side of `plait generate`: prompts to tokens, and answers back to text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.documents import Encoder
from plait.errors import InputError, RowError
from plait.formats.data_file import DataFile
from plait.formats.json_rows import read_json, starts_like_json
from plait.forms import Task, plain_name
from plait.messages import Message, read_messages
from plait.tokenizer import Json, read_settings

Prompt = str | list[Message] | list[int]

PROMPT_KEYS = ("input_ids", "messages", "conversations", "prompt", "question", "text")


def prompts_in(path: Path) -> Iterator[tuple[str, Prompt]]:
    """Each row of a JSON file, or each line of any other, with where it stands."""
    if not path.is_file():
        raise InputError(f"--prompts {path}: there is no such file")
    with DataFile(path) as file:
        if not starts_like_json(file.sample()):
            lines = enumerate(file.open_text().lines(), start=1)
            yield from (
                (f"{path}, line {at}", line.rstrip("\n")) for at, line in lines if line.strip()
            )
            return

        for row in read_json(file.open_text()):
            place = f"{path}, {row.place}"
            fields = {plain_name(key): value for key, value in row.fields.items()}
            key = next((key for key in PROMPT_KEYS if fields.get(key) is not None), None)
            if key is None:
                raise InputError(f'{place}: the row has no prompt; give "prompt" or "messages"')
            yield place, fields[key]


class Conversation:
    def __init__(self, folder: Path, task: Task, plain: bool) -> None:
        """With `plain`, a chat template is not applied to a text."""
        self._folder = folder
        self._task = task
        self._plain = plain
        self._encoder = Encoder(folder, task)
        self._config = read_settings(folder / "config.json")
        self._has_text = False
        self._has_chat = False

    def open(self, texts: list[str], files: list[str], system: str) -> Json:
        """Every prompt's tokens, and those that end an answer."""
        prompts: list[tuple[str, Prompt]] = [("--prompt", text) for text in texts]
        for path in files:
            prompts += prompts_in(Path(path))
        if not prompts:
            raise InputError(f"{', '.join(files)} holds no prompt; write one on each line")

        rows = []
        for number, (place, prompt) in enumerate(prompts):
            try:
                ids, types = self._encode(prompt, system)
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

        decode = self._encoder.tokenizer.backend.decode
        whole, start = decode(before + ids), decode(before)
        return str(whole[len(start) :] if whole.startswith(start) else decode(ids))

    def _encode(self, prompt: Any, system: str) -> tuple[list[int], list[int]]:
        if isinstance(prompt, list) and prompt and all(type(token) is int for token in prompt):
            return prompt, []

        self._has_text = True
        template = self._encoder.template if self._task is Task.CAUSAL_LM else None
        is_chat = bool(system) or not isinstance(prompt, str) or bool(template and not self._plain)
        if is_chat:
            if template is None:
                raise RowError("this is a chat, but the model has no chat template; give a text")
            prompt = template.render(_messages(prompt, system), add_generation_prompt=True)
            self._has_chat = True

        encoding = self._encoder.tokenizer.backend.encode(prompt, add_special_tokens=not is_chat)
        if not encoding.ids:
            raise RowError("the prompt has no tokens; give some text to go on from")
        return encoding.ids, encoding.type_ids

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


def _messages(prompt: Any, system: str) -> list[Message]:
    asked = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    messages = read_messages(asked, "messages")

    # A row of training data ends in the answer that is now wanted from the model.
    if messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if system and not any(message["role"] == "system" for message in messages):
        messages.insert(0, {"role": "system", "content": system})
    return messages


def converse(conversation: Conversation, requests: Iterator[str]) -> Iterator[str]:
    """The first request has the prompts, and each later one some tokens to spell."""
    yield json.dumps(conversation.open(**json.loads(next(requests))))
    for request in requests:
        yield json.dumps(conversation.spell(*json.loads(request)))
