"""Gives a model a chat template, with the special tokens that the template needs."""

import contextlib
import re
from pathlib import Path

from tokenizers import AddedToken  # type: ignore[import-untyped]

from plait.chat import ChatTemplate
from plait.errors import InputError, RowError
from plait.formats.data_file import DataFile
from plait.formats.row import ROW_LIMIT
from plait.pictured import PartsTemplate, read_processors_templates, taking_parts
from plait.tokenizer import auto_tokenizer, load_tokenizer, read_settings

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
LOOKS_SPECIAL = re.compile(r"<\|\w+\|>")


def give_template(model: Path, source: str, out: Path) -> tuple[int, int, list[int]]:
    """Writes the tokenizer. Returns the words needed, those added, and the tokens to stop at.

    `source` is "chatml", a Jinja file, or the folder of a model that has a template.
    """
    templates, kind = _read_templates(source), ChatTemplate
    if "vision_config" in read_settings(model / "config.json"):
        templates = {"default": taking_parts(templates["default"], load_tokenizer(model))}
        kind = PartsTemplate

    # Tokens for tools would move the others, on which stored runs rely.
    wanted = _special_tokens(templates["default"], kind, source, model)
    tokenizer = auto_tokenizer(model)
    missing = {x.content: x for x in wanted if x.content not in tokenizer.get_added_vocab()}
    tokenizer.add_tokens(list(missing.values()))
    tokenizer.chat_template = templates if len(templates) > 1 else templates["default"]
    tokenizer.save_pretrained(out)

    try:
        _, stop = kind(templates, load_tokenizer(out)).closing
    except RowError as error:
        raise InputError(f"--chat-template {source}: {error}") from error

    stops = [token for token in (stop, tokenizer.eos_token_id) if token is not None]
    return int(max(tokenizer.get_vocab().values())) + 1, len(missing), stops


def _read_templates(source: str) -> dict[str, str]:
    if source == "chatml":
        return {"default": CHATML}
    if Path(source).is_file():
        with DataFile(Path(source)) as file:
            return {"default": file.open_text().read(ROW_LIMIT)}
    lent = read_processors_templates(Path(source))
    if lent.get("default"):
        return {name: lent[name] for name in ("default", "tool_use") if name in lent}
    raise InputError(
        f"--chat-template {source} has no template; name a chat model, a Jinja file or chatml"
    )


def _special_tokens(
    template: str, kind: type[ChatTemplate], source: str, model: Path
) -> list[AddedToken]:
    """The texts that should each be one token. Some exist only once a role's name is filled in."""
    written = template
    renderer = kind({"default": template}, load_tokenizer(model))
    for roles in (("user", "assistant"), ("system", "user")):
        with contextlib.suppress(RowError):  # some templates take no system message
            written += renderer.render([{"role": role, "content": ""} for role in roles])

    if source == "chatml" or Path(source).is_file():
        return [
            AddedToken(x, special=True, normalized=False) for x in LOOKS_SPECIAL.findall(written)
        ]
    lent = sorted(load_tokenizer(Path(source)).backend.get_added_tokens_decoder().items())
    return [token for _, token in lent if token.content.strip() and token.content in written]
