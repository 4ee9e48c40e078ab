"""Changes the tokens at which a model ends its answers."""

import json
from pathlib import Path

from plait.errors import InputError
from plait.tokenizer import auto_tokenizer, read_settings


def give_eos(model: Path, eos: str, out: Path) -> None:
    """Writes the tokenizer and the generation config, unless the model has that EOS already."""
    tokenizer = auto_tokenizer(model)
    if tokenizer.eos_token == eos:
        return
    if eos not in tokenizer.get_vocab():
        raise InputError(
            f"the adapter's tokenizer ends a text with {eos}, which its base model lacks; "
            "give the --model that it was trained on, with --adapter"
        )
    tokenizer.eos_token = eos
    tokenizer.save_pretrained(out)
    write_stops(model, out, tokenizer.eos_token_id)


def write_stops(model: Path, out: Path, first: int | None, last: int | None = None) -> None:
    """Writes the model's generation config, with these tokens around its own stop tokens."""
    generation = read_settings(model / "generation_config.json")
    generation.pop("_from_model_config", None)  # or transformers would make it again from config
    ends = generation.get("eos_token_id", read_settings(model / "config.json").get("eos_token_id"))
    stops = [first, *(ends if isinstance(ends, list) else [ends]), last]
    generation["eos_token_id"] = [token for token in dict.fromkeys(stops) if token is not None]
    (out / "generation_config.json").write_text(json.dumps(generation, indent=2) + "\n")
