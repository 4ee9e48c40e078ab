"""Whole runs in bf16, at sizes that reach a GPU's flash attention, cuDNN's, and CUDA graphs.

A weight may stray from transformers' fp32 result a few times as far as under PyTorch's autocast.
"""

import functools
import random

import pytest

from harness import PROCESSES, VOCAB, ended_with, read_metrics, try_train
from reference import libraries, open_model, train_reference

SEQ = 256
STEPS = 5  # the third captures the graphs
TIMES_AUTOCAST = 3

_LLAMA = {"hidden_size": 128, "head_dim": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
SIZES = {
    "gpt2": {"n_embd": 128, "n_head": 2, "n_layer": 2, "n_positions": SEQ},
    "qwen2": _LLAMA | {"intermediate_size": 192, "max_position_embeddings": SEQ},
    "mistral": _LLAMA | {"sliding_window": 70, "max_position_embeddings": SEQ},
}

# Either fills four rows at most, so that every step has all the data.
LENGTHS = {"whole rows": [SEQ] * 4, "packed": [200, 150, 130, 97, 64, 33, 17, 9, 2]}


def documents(lengths):
    draw = random.Random(0)
    return [{"input_ids": draw.choices(range(2, VOCAB), k=length)} for length in lengths]


@functools.cache
def under_autocast(job):
    torch, _ = libraries()
    model = open_model(job.model)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        train_reference(model, job.rows, **job.training)
    return model


def distances(model, other):
    weights = other.state_dict()
    return {name: (x - weights[name]).norm().item() for name, x in model.state_dict().items()}


@pytest.mark.parametrize("rows", LENGTHS)
@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("gpt2", {"devices": 1}),
        ("gpt2", {"pp": 2, "micro_batch": 1, "schedule": "zero-bubble", "recompute": "full"}),
        ("gpt2", PROCESSES | {"dp": 3, "zero": 1}),
        ("qwen2", {"devices": 1, "micro_batch": 2, "offload": "cpu"}),
        ("qwen2", PROCESSES | {"dp": 2, "zero": 3}),
        ("qwen2", PROCESSES | {"tp": 2, "sequence_parallel": True, "pp": 2, "micro_batch": 1}),
        ("mistral", {"tp": 3}),
        ("mistral", {"cp": 2}),
    ],
    ids=str,
)
def test_bf16_is_about_as_exact_as_autocast(job, tmp_path, family, layout, rows):
    data = documents(LENGTHS[rows])
    job = job(family, data, {"steps": STEPS, "batch": len(data)}, **SIZES[family])
    settings = job.settings(precision="bf16", seq=SEQ, batch=4, no_pack=False, **layout)
    result = ended_with(0, try_train(tmp_path, **settings))
    assert "warning: on GPU" not in result.stderr, "a kernel or a graph has fallen back"

    metrics, exact, start = job.reference
    losses = [row["loss"] for row in read_metrics(tmp_path)]
    assert losses == pytest.approx([row["loss"] for row in metrics], rel=2**-7)

    moves, allowed = distances(exact, start), distances(exact, under_autocast(job))
    for name, distance in distances(exact, open_model(tmp_path / "model")).items():
        assert distance <= TIMES_AUTOCAST * allowed[name] < moves[name], name
