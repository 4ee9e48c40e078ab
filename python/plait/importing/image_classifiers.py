"""Imports a transformers model that classifies images, for `plait train`."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from plait.errors import InputError
from plait.importing.checking import RunningStatistics
from plait.importing.documents import Facts
from plait.importing.examples import ROWS, Examples, Inputs
from plait.importing.importer import Imported, import_checked
from plait.importing.randomness import SteadyDraws
from plait.importing.stand_ins import stand_ins
from plait.importing.tracing import explained


def _outputs(model: nn.Module, inputs: Inputs, **others: Any) -> Any:
    """The engine has an image's colors last."""
    return model(pixel_values=inputs["pixels"].permute(0, 3, 1, 2), return_dict=True, **others)


def _loss(model: nn.Module, inputs: Inputs) -> torch.Tensor:
    """As a mean over the rows, by which the engine also weighs batch norm's statistics."""
    logits, labels = _outputs(model, inputs).logits, inputs["labels"][:, 0]
    return functional.cross_entropy(logits, labels, reduction="sum") / labels.shape[0]


def _require_plain_loss(model: nn.Module, inputs: Inputs) -> None:
    height, width = inputs["pixels"].shape[1:3]
    failure = f"it fails on made-up images of {height} x {width}, which its image processor makes"
    with explained(model, failure), torch.no_grad(), SteadyDraws(), RunningStatistics():
        own = _outputs(model, inputs, labels=inputs["labels"][:, 0]).loss
        is_plain = torch.allclose(own, _loss(model, inputs), rtol=1e-4)
    if not is_plain:
        raise InputError(
            f"{type(model).__name__}'s own loss is not the cross-entropy of its logits; train it "
            "with plait.parallelize"
        )


def import_image_classifier(model: nn.Module, facts: Facts) -> Imported:
    with stand_ins(model) as sources:
        labels = torch.arange(ROWS)[:, None] % len(facts.class_names)
        example = {"pixels": torch.randn(ROWS, *facts.image), "labels": labels}
        _require_plain_loss(model, example)
        return import_checked(model, _loss, Examples(example, {}), sources)
