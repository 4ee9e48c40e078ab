"""What only transformers can do to change where a model ends its answers."""

from pathlib import Path

from plait.errors import InputError
from plait.tokenizer import Json, auto_tokenizer


def give_eos(model: Path, eos: str, out: Path) -> list[int]:
    """Writes the tokenizer, unless it has that EOS already. Returns the tokens to stop at too."""
    tokenizer = auto_tokenizer(model)
    if tokenizer.eos_token == eos:
        return []
    if eos not in tokenizer.get_vocab():
        raise InputError(
            f"the adapter's tokenizer ends a text with {eos}, which its base model lacks; "
            "give the --model that it was trained on, or take the tokenizer out of its folder"
        )
    tokenizer.eos_token = eos
    tokenizer.save_pretrained(out)
    return [tokenizer.eos_token_id]


def implied_generation_config(model: Path) -> Json:
    """That of a model without the file, with the defaults of its config's class."""
    from transformers import AutoConfig, GenerationConfig

    try:
        config = AutoConfig.from_pretrained(model, trust_remote_code=False, local_files_only=True)
        return GenerationConfig.from_model_config(config).to_diff_dict()
    except Exception as error:  # each class of config checks itself in its own way
        raise InputError(
            f"transformers cannot read the model's config.json ({error}); mend it, or add a "
            "generation_config.json"
        ) from error
