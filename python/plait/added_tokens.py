"""Gives a model the tokens that an adapter's tokenizer has added to its own."""

from pathlib import Path

from tokenizers import AddedToken  # type: ignore[import-untyped]

from plait.errors import InputError
from plait.tokenizer import auto_tokenizer, read_settings


def _added_in(folder: Path) -> dict[int, AddedToken]:
    if stored := read_settings(folder / "tokenizer.json"):
        entries = {entry.pop("id"): entry for entry in stored["added_tokens"]}
        return {number: AddedToken(**entry) for number, entry in entries.items()}
    older = read_settings(folder / "added_tokens.json")
    return {number: AddedToken(content) for content, number in older.items()}


def give_tokens(model: Path, adapter: Path, words: int, out: Path) -> None:
    """Writes the tokenizer, if it lacks any of those that are among the model's `words`."""
    tokenizer = auto_tokenizer(model)
    known = tokenizer.get_added_vocab()
    added = sorted(_added_in(adapter).items())
    missing = {number: x for number, x in added if number < words and x.content not in known}
    if not missing:
        return

    tokenizer.add_tokens(list(missing.values()))
    for number, token in missing.items():
        if tokenizer.convert_tokens_to_ids(token.content) != number:
            raise InputError(
                f"the adapter's tokenizer has {token.content} as {number}, which does not fit its "
                "base model's; give the --model that it was trained on, or take the tokenizer out "
                "of its folder"
            )
    tokenizer.save_pretrained(out)
