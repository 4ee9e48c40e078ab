"""Builds the transformers class that a model's folder asks for, and describes it."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers.models.auto import modeling_auto

from plait.errors import InputError
from plait.importing.documents import Facts
from plait.importing.importer import IMPORT_KEY

# In the order in which they are tried for a config that names no head.
_TASKS = {
    "seq2seq": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "masked_lm": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "causal_lm": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "classification": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
}
_IMAGE_HEAD = "ForImageClassification"
_TEXT_HEAD = "ForSequenceClassification"
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions")


def _as_number(fields: dict[str, Any]) -> Any:
    """transformers saves a number that JSON lacks as {"__float__": "Infinity"}."""
    is_one = len(fields) == 1 and fields.get("__float__") in ("Infinity", "-Infinity", "NaN")
    return float(fields["__float__"]) if is_one else fields


def read_config(folder: Path) -> Any:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    settings = json.loads((folder / "config.json").read_text(), object_hook=_as_number)
    settings.pop(IMPORT_KEY, None)
    kind = settings.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise InputError(
            f'"model_type" in config.json is {json.dumps(kind)}, but neither Plait nor '
            f"transformers {transformers.__version__} has it; update transformers, or train the "
            "model's own class with plait.parallelize"
        )
    if settings.get("quantization_config"):
        raise InputError("Plait cannot train quantized weights; use the unquantized model")
    try:
        return transformers.CONFIG_MAPPING[kind].from_dict(settings)
    except Exception as error:
        raise InputError(f"transformers rejects the config.json in {folder}: {error}") from error


def task_and_class(config: Any) -> tuple[str, Any]:
    named = (config.architectures or [""])[0]
    classifiers = modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    if named.endswith(_IMAGE_HEAD):
        if config.model_type not in classifiers:
            raise InputError(
                f"transformers has no classifier of images for {config.model_type}; train it from "
                "Python with plait.parallelize"
            )
        names = classifiers[config.model_type]  # some have a second, for distillation
        name = names if isinstance(names, str) else names[0]
        return "classification", getattr(transformers, name)

    choices = [
        (task, names[config.model_type])
        for task, names in _TASKS.items()
        if config.model_type in names
    ]
    has_no_head = named.endswith("ForPreTraining") or not ("For" in named or "Head" in named)
    if named == _TEXT_HEAD:  # the engine leaves the class to the model's type
        named = _TASKS["classification"].get(config.model_type, named)
    fitting = [choice for choice in choices if choice[1] == named] or choices[: int(has_no_head)]
    if not fitting:
        raise InputError(
            f"plait train has no data for {named or config.model_type}: it imports language "
            "models, and classifiers of text and images; name such a class as the architecture "
            "in its config.json, or train it from Python with plait.parallelize"
        )
    return fitting[0][0], getattr(transformers, fitting[0][1])


@contextlib.contextmanager
def _without_weights() -> Iterator[None]:
    """Parameters go to the meta device, while buffers, which no file holds, keep their values."""

    def move(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        return (
            None
            if parameter.is_meta
            else nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        )

    with nn.modules.module.register_module_parameter_registration_hook(move):  # type: ignore[arg-type]
        yield


def new_model(config: Any, with_weights: bool) -> Any:
    model_class = task_and_class(config)[1]
    try:
        with contextlib.nullcontext() if with_weights else _without_weights():
            # The others leave some of the mathematics out, such as Gemma 2's cap on the scores.
            model = model_class._from_config(
                config, dtype=torch.float32, attn_implementation="eager"
            )
            return model.train()
    except Exception as error:
        raise InputError(f"transformers cannot build {model_class.__name__}: {error}") from error


def facts_of(model: Any, image: Sequence[int] = ()) -> Facts:
    """`image` has the height, width and colors of those that the model classifies."""
    config = model.config.get_text_config()
    task = task_and_class(model.config)[0]

    def setting(name: str) -> Any:
        return getattr(config, name, getattr(model.config, name, None))

    # An image stands in its row as the one token 0.
    vocab = 1 if image else setting("vocab_size")
    max_length = 1 if image else next(filter(None, map(setting, _LENGTH_KEYS)), 0)

    def token(name: str) -> int:
        return setting(name) if setting(name) in range(vocab) else 0

    if not vocab:
        raise InputError(
            f"{type(model).__name__} has no vocabulary; train it with plait.parallelize"
        )
    labels = (model.config.id2label or {}) if task == "classification" else {}
    return Facts(
        architecture=type(model).__name__,
        base_prefix=f"{model.base_model_prefix}.",
        task=task,
        vocab=vocab,
        class_names=[str(labels[index]) for index in sorted(labels)],
        token_types=setting("type_vocab_size") or 0,
        max_length=max(0, max_length),
        pad_token=token("pad_token_id"),
        decoder_start_token=token("decoder_start_token_id"),
        image=image,
    )
