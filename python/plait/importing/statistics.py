"""Batch norm's running statistics, which are the only state besides weights that Plait keeps."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from plait.importing.program import Emitter, Kind, Op, Origin, Source, Value, ops_for, source_value
from plait.importing.sizes import BATCH, element_count, is_symbolic, plain


def _constant(number: float, name: str, like: Value) -> Value:
    assert like.source is not None and like.source.tensor is not None
    values = torch.full_like(like.source.tensor, number)
    source = Source(Kind.CONSTANT, f"constant.{like.source.name}.{name}", values)
    return source_value(source, like.shape, like.dtype)


def normalized(op: Op, emit: Emitter) -> Value:
    """A batch norm in training as Plait's own op, which takes [rows, channels, 1, pixels]."""
    x = op.first
    mean, variance = op.args["running_mean"], op.args["running_var"]
    given = [tensor for tensor in (op.args["weight"], op.args["bias"], mean, variance) if tensor]

    # The first axis may hold each row's tokens too.
    channels, tokens, pixels = x.shape[1], plain(x.shape[0] / BATCH), element_count(x.shape[2:])
    is_plain = op.name != "instance_norm" and all(tensor.source for tensor in given)
    if not is_plain or is_symbolic(tokens) or is_symbolic(pixels):
        raise NotImplementedError(
            "Plait keeps running statistics only for batch norm over rows of one size, with its "
            "own weights; set track_running_stats=False, or use GroupNorm"
        )

    # The engine learns a statistic as it does a weight.
    for statistic in (mean, variance):
        statistic.trained = statistic.source.is_statistic = True

    if tokens > 1:
        x = emit.permute(emit.reshape(x, (BATCH, tokens, channels, pixels)), [0, 2, 1, 3])
    operands: dict[str, Any] = {
        "x": emit.reshape(x, (BATCH, channels, 1, tokens * pixels)),
        "weight": op.args["weight"] or _constant(1, f"weight.{op.origin.index}", mean),
        "bias": op.args["bias"] or _constant(0, f"bias.{op.origin.index}", mean),
        **{name: op.args[name] for name in ("running_mean", "running_var", "eps", "momentum")},
    }
    y = emit.own("normalize", operands, operands["x"].shape, x.dtype)
    if tokens > 1:
        y = emit.permute(emit.reshape(y, x.shape), [0, 2, 1, 3])
    return emit.reshape(y, op.first.shape)


def chain_updates(loss: Value) -> None:
    """The engine adds up the updates of a layer that runs twice, and PyTorch applies them in turn.

    That is the same if each is faded by those after it.
    """
    kept: dict[Value, float] = {}
    for op in reversed(ops_for(loss)):
        if op.name == "normalize":
            mean, momentum = op.args["running_mean"], op.args["momentum"]
            op.args["momentum"] *= kept.setdefault(mean, 1.0)
            kept[mean] *= 1 - momentum


def require_no_other_readers(loss: Value) -> None:
    """The engine would give one the values from before the step, and add its gradient to them."""
    for op in ops_for(loss):
        for x in op.inputs:
            if op.name != "normalize" and x.source and x.source.is_statistic:
                raise op.origin.refusal(
                    f"it reads {x.source.name}, which a batch norm updates in the same step; use "
                    "that norm in one mode only, and compute other statistics from the batch"
                )


def warn_of_idle_statistics(sources: Iterable[Source], updated: set[str]) -> None:
    if idle := next((x.name for x in sources if x.is_statistic and x.name not in updated), None):
        warnings.warn(
            f"the loss does not depend on the batch norm that has {idle}, so that norm does not "
            "run, and its running statistics stay as they are",
            stacklevel=1,
        )


def tracks_statistics(module: nn.Module) -> bool:
    return module.training and getattr(module, "track_running_stats", False)


def require_fixed_momenta(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if tracks_statistics(module) and getattr(module, "momentum", 0) is None:
            raise Origin(module=path).refusal(
                "it averages its statistics over all steps; give it a momentum, such as 0.1"
            )
