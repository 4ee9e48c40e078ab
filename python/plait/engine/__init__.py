"""`plait.parallelize` and `plait.plan`, over the C++ engine. docs/python.md is their guide."""

import importlib.util

from plait.errors import InputError
from plait.installation import torch_mismatch

if problem := torch_mismatch():
    raise ImportError(problem)
if importlib.util.find_spec("_plait") is None:
    raise ImportError(
        "Plait's extension module is missing; install Plait with pip, where Python has its "
        "headers, or in a checkout use `./run exec python`"
    )

# It loads LibTorch, and CUDA's libraries before that, for the extension to share.
import torch  # noqa: F401

from plait.engine.engine import Engine
from plait.engine.losses import SGD, AdamW, Loss
from plait.engine.plans import Plan, Plans, plan
from plait.engine.start import parallelize

__all__ = ["SGD", "AdamW", "Engine", "InputError", "Loss", "Plan", "Plans", "parallelize", "plan"]
