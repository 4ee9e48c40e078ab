"""Trains PyTorch models on many devices.

`parallelize` and `plan` are for people who keep their own loop. The other modules are the glue to
the Hugging Face ecosystem that the `plait` command runs, so importing this one loads none of them.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["SGD", "AdamW", "Engine", "InputError", "Loss", "Plan", "Plans", "parallelize", "plan"]

if TYPE_CHECKING:
    from plait.engine import SGD, AdamW, Engine, InputError, Loss, Plan, Plans, parallelize, plan
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'plait' has no attribute '{name}'")
        return getattr(importlib.import_module("plait.engine"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
