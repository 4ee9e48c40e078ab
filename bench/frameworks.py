"""How other frameworks run the program that Plait compiles.

The habits are facts about each framework's design. The numbers in frameworks.json are fitted.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

FITTED_FILE = Path(__file__).with_name("frameworks.json")


@dataclass(frozen=True)
class Framework:
    name: str
    fitted: str = ""  # the names of those of USUAL that are its own
    dropout: float = 0.0
    pads_vocabulary: bool = False  # to a multiple of 128 on each rank
    gradient_bytes: int = 2  # of an element, when it is sent
    overlaps_dp: bool = True  # gradients and ZeRO's weights travel while it computes
    scatters_messages: bool = False  # between stages, each tp rank sends only a part
    repeats_whole_layer: bool = True  # even the last matmul, whose result no gradient needs
    chunks_logits: bool = False
    state_bytes: int = 12  # for each parameter: master weight and moments


MEGATRON = {"dropout": 0.1, "pads_vocabulary": True}
PIPELINED = {**MEGATRON, "overlaps_dp": False, "scatters_messages": True}

FRAMEWORKS = [
    Framework("composer-fsdp", "passes logit_bytes attention_speed"),
    Framework("megatron-lm", "passes score_bytes", **PIPELINED),
    Framework(
        "megatron-deepspeed",
        "passes score_bytes collective_share launch_seconds step_seconds message_seconds",
        **PIPELINED,
    ),
    Framework(
        "bigscience-megatron-deepspeed",
        "passes score_bytes logit_bytes collective_share message_seconds",
        **PIPELINED,
    ),
    Framework("deepspeed", "latency_share collective_share", overlaps_dp=False, **MEGATRON),
    Framework(
        "torchtitan-fsdp2",
        "passes compiled_passes repeated_products unstated_network",
        gradient_bytes=4,
        repeats_whole_layer=False,
    ),
    Framework("fms-fsdp", "compiled_passes repeated_products", repeats_whole_layer=False),
    Framework(
        "llmq",
        "passes logit_bytes attention_speed",
        repeats_whole_layer=False,
        chunks_logits=True,
        state_bytes=4,
    ),
    Framework("hf-trainer-ddp", "score_bytes", dropout=0.1, gradient_bytes=4, state_bytes=8),
]

# What a fit starts from and is drawn back to, and what a framework gets where it is not fitted.
USUAL = {
    "passes": 1.5,  # this and the next two replace those of src/plan/tuning.h
    "logit_bytes": 25.0,
    "launch_seconds": 30e-6,
    "compiled_passes": 1.0,  # under torch.compile
    "message_seconds": 200e-6,  # for which a message between stages holds up both
    "step_seconds": 5e-3,  # to load the batch, log and check for overflow
    "attention_speed": 1.0,  # of its fused attention, over PyTorch's
    "score_bytes": 13.0,  # that unfused attention moves for each score in the forward pass
    "collective_share": 1.0,  # of the links' usual rate, which its data-parallel transfers reach
    "latency_share": 1 / 12,  # of Plait's under ZeRO: FSDP sends a layer's dozen tensors as one
    "unstated_network": 1.0,  # the rate of a network that is not given, over the GPU's usual one
    "repeated_products": 0.4,  # of a layer's matmuls, where "selective" repeats an unknown share
}


def find_framework(name: str) -> Framework:
    """The framework of this name, or else one that starts with the same word, or plain PyTorch."""
    for framework in FRAMEWORKS:
        if framework.name == name:
            return framework
    relatives = (each for each in FRAMEWORKS if each.name.split("-")[0] == name.split("-")[0])
    return next(relatives, Framework(name))


def fitted_constants() -> dict[str, dict[str, float]]:
    return json.loads(FITTED_FILE.read_text())
