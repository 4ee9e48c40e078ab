"""Opens a model's tokenizer so that it gives the ids that transformers' AutoTokenizer gives."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers  # type: ignore[import-untyped]

from plait.errors import InputError

Json = dict[str, Any]

GPT2_EOS = "<|endoftext|>"


class Opened(NamedTuple):
    backend: tokenizers.Tokenizer
    named_tokens: dict[str, str]
    gives_types: bool


@dataclass(frozen=True)
class Tokenizer:
    backend: tokenizers.Tokenizer
    eos: int | None
    opening: list[int]  # what the tokenizer itself puts before a text, such as BOS or [CLS]
    closing: list[int]  # and after it
    named_tokens: dict[str, str]  # such as "bos_token", for chat templates
    gives_types: bool  # to the model; the backend marks a second text either way

    def encode_bare(self, text: str) -> tokenizers.Encoding:
        """Without the last step, which frames a text, and may take spaces out of the offsets."""
        framing, self.backend.post_processor = self.backend.post_processor, None
        try:
            return self.backend.encode(text)
        finally:
            self.backend.post_processor = framing

    def types_of(self, encoding: tokenizers.Encoding) -> list[int]:
        return list(encoding.type_ids) if self.gives_types else [0] * len(encoding)


def load_tokenizer(folder: Path) -> Tokenizer:
    with _opening(folder):
        backend, named_tokens, gives_types = open_directly(folder) or open_with_transformers(folder)

    backend.no_truncation()
    backend.no_padding()
    sample = backend.encode("a")
    own = [place for place, text in enumerate(sample.sequence_ids) if text is not None]
    first, last = (own[0], own[-1]) if own else (len(sample), len(sample))

    eos = backend.token_to_id(named_tokens.get("eos_token", ""))
    if eos is None:
        eos = _configured_eos(folder)
    opening, closing = sample.ids[:first], sample.ids[last + 1 :]
    return Tokenizer(backend, eos, opening, closing, named_tokens, gives_types)


def auto_tokenizer(folder: Path) -> Any:
    with _opening(folder):
        from transformers import AutoTokenizer

        tokenizer: Any = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
        # Given no vocabulary, transformers makes a tokenizer of special tokens alone.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
            raise ValueError("it has no vocabulary")
    return tokenizer


def open_with_transformers(folder: Path) -> Opened:
    tokenizer = auto_tokenizer(folder)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(
            f"the data is text, but {type(tokenizer).__name__} is not built on the tokenizers "
            'library, which Plait needs; tokenize the rows with it yourself, and give "input_ids"'
        )
    gives_types = "token_type_ids" in tokenizer.model_input_names
    return Opened(tokenizer.backend_tokenizer, tokenizer.special_tokens_map, gives_types)


def open_directly(folder: Path) -> Opened | None:
    """Skip the seconds that importing transformers takes, where it would change nothing.

    Most of its tokenizer classes rebuild parts of tokenizer.json, so this knows only two cases.
    """
    stored = read_settings(folder / "tokenizer.json")
    if not stored or (folder / "added_tokens.json").exists():
        return None

    config = read_settings(folder / "config.json")
    settings = read_settings(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= read_settings(folder / "special_tokens_map.json")
    kind = settings.get("tokenizer_class") or config.get("tokenizer_class")
    family = config.get("model_type")

    if family not in ("gpt2", "gpt_neo", "llama"):
        return None
    if kind in ("GPT2Tokenizer", "GPT2TokenizerFast") or (kind is None and family != "llama"):
        settings = dict.fromkeys(("bos_token", "eos_token", "unk_token"), GPT2_EOS) | settings
        if not _is_plain_gpt2(stored, settings.get("add_prefix_space", False)):
            return None
    elif kind not in ("PreTrainedTokenizerFast", "TokenizersBackend"):
        return None
    if _changes_tokens(settings, stored):
        return None

    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    named = ((key, value) for key, value in settings.items() if key.endswith("_token"))
    named_tokens = {key: name for key, value in named for name in _names(value)}
    return Opened(backend, named_tokens, "token_type_ids" in settings.get("model_input_names", ()))


def read_settings(path: Path) -> Json:
    """A JSON file of the model's, or nothing if it is absent."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged and cannot be opened ({error}); replace it") from error


@contextlib.contextmanager
def _opening(folder: Path) -> Iterator[None]:
    if not any(any(folder.glob(pattern)) for pattern in ("tokenizer*", "vocab.*", "*.model")):
        raise InputError(
            f'the data is text, but {folder} has no tokenizer; add its files, or give "input_ids"'
        )
    try:
        yield
    except (ModuleNotFoundError, InputError):
        raise
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(
            f"the tokenizer in {folder} cannot be opened ({error}); "
            "write it again with save_pretrained"
        ) from error


def _configured_eos(folder: Path) -> int | None:
    eos = read_settings(folder / "config.json").get("eos_token_id")
    first = eos[0] if isinstance(eos, list) and eos else eos
    return first if isinstance(first, int) else None


def _is_plain_gpt2(stored: Json, add_prefix_space: bool) -> bool:
    splitter = stored.get("pre_tokenizer") or {}
    options = stored["model"].keys() - {"type", "vocab", "merges"}
    return (
        stored.get("normalizer") is None
        and splitter.get("type") == "ByteLevel"
        and splitter.get("use_regex", True)
        and splitter.get("add_prefix_space") == add_prefix_space
        and "merges" in stored["model"]
        and not any(stored["model"][option] for option in options)
    )


def _changes_tokens(settings: Json, stored: Json) -> bool:
    """Whether tokenizer_config.json asks for anything that tokenizer.json does not already do."""
    switches = ("add_bos_token", "add_eos_token", "split_special_tokens", "fix_mistral_regex")
    if any(settings.get(switch) for switch in switches):
        return True

    # Tokens get names in these ways too.
    groups = (
        settings.get(key) for key in ("extra_special_tokens", "model_specific_special_tokens")
    )
    if any(group and isinstance(group, dict) for group in groups):
        return True
    if stored.get("padding") and "pad_token" not in settings:
        return True

    added = {token["content"]: token for token in stored["added_tokens"]}
    for token in settings.get("added_tokens_decoder", {}).values():
        if not token.items() <= added.get(token["content"], {}).items():
            return True
    named = [value for key, value in settings.items() if key.endswith(("_token", "_tokens"))]
    return any(name not in added for name in _names(named))


def _names(value: object) -> Iterator[str]:
    """The tokens in a setting, which gives each as a string or as an object with its "content"."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _names(value.get("content", list(value.values())))
    elif isinstance(value, list):
        for element in value:
            yield from _names(element)
