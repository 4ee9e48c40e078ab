"""Brings the messages of a chat, in OpenAI's or ShareGPT's form, into the form of templates."""

import json
from typing import Any

from plait.errors import RowError
from plait.formats.row import TOO_DEEP, nests_too_deeply
from plait.forms import plain_name

Message = dict[str, Any]

MESSAGE_LIMIT = 1000  # finding the answers renders the chat twice for each of them

CALLS = ("tool_calls", "function_call")  # the second is OpenAI's older key
KEYS = {"from": "role", "value": "content"}
ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant"),
    "human": "user",
    "observation": "tool",
}


def structured(value: object, column: str) -> Any:
    """A list or an object, which a table's cell holds as JSON."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
    except RecursionError:
        raise RowError(TOO_DEEP) from None
    except ValueError as error:
        is_python = value.startswith(("[{'", "{'"))  # as pandas writes a list into a cell
        advice = (
            "write it with json.dumps, or as Parquet" if is_python else "mend or remove the row"
        )
        raise RowError(f'"{column}" is not valid JSON ({error}); {advice}') from error
    if nests_too_deeply(parsed):
        raise RowError(TOO_DEEP)
    return parsed


def read_messages(value: object, column: str) -> list[Message]:
    messages = structured(value, column)
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise RowError(f'"{column}" must be a list of objects, each with "role" and "content"')
    if len(messages) > MESSAGE_LIMIT:
        raise RowError(f"the chat has more than the limit of {MESSAGE_LIMIT:,} messages; divide it")
    return [_message(fields, number) for number, fields in enumerate(messages, start=1)]


def is_answer(message: Message) -> bool:
    """Whether the loss covers it. As in OpenAI's files, a "weight" of 0 takes an answer out."""
    return bool(message["role"] == "assistant" and message.get("weight", 1))


def calls_in(message: Message) -> str | None:
    """The key that holds them."""
    return next((key for key in CALLS if message.get(key)), None)


def _message(fields: dict[str, Any], number: int) -> Message:
    # A file that was a table gives every message all keys, and a template tests for keys.
    named = ((plain_name(key), value) for key, value in fields.items() if value is not None)
    message = {KEYS.get(key, key): value for key, value in named}

    role = str(message.get("role", "")).strip().lower()
    if role not in ROLES:
        raise RowError(
            f'message {number} has the role "{role:.40}"; use system, user, assistant or tool'
        )
    if message.get("weight", 1) not in (0, 1):
        raise RowError(f'message {number} has a "weight" other than 0 or 1; use one of these')

    content = message.get("content", "" if message.keys() & CALLS else None)
    if isinstance(content, list) and all(_is_text(part) for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise RowError(f'message {number} needs text as its "content"; mend or remove the row')
    return message | {"role": ROLES[role], "content": content}


def _is_text(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
