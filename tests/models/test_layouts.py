"""Every layout gives transformers' result."""

import math

import pytest

from harness import FAMILIES, PROCESSES, assert_same_steps

SCHEDULES = ["naive", "gpipe", "1f1b", "interleaved", "zero-bubble"]


def layout(**settings):
    mesh = {axis: settings.get(axis, 1) for axis in ("dp", "tp", "cp", "pp")}
    stages = {"virtual_stages": 2} if settings.get("schedule") == "interleaved" else {}
    return {"devices": math.prod(mesh.values()), "micro_batch": 2} | mesh | stages | settings


# Between them, these use each axis both alone and with the others.
ALONE = [
    {"tp": 2},
    {"tp": 3},
    {"tp": 2, "sequence_parallel": True},
    {"cp": 2},
    {"pp": 2},
    {"pp": 3},
]
TOGETHER = [
    {"dp": 2, "tp": 2, "pp": 2},
    {"tp": 3, "sequence_parallel": True, "cp": 2, "pp": 2, "schedule": "zero-bubble"},
]


@pytest.mark.parametrize("settings", ALONE, ids=str)
@pytest.mark.parametrize("family", ["gpt2", "qwen3", "t5"])
def test_one_axis(job, family, settings):
    job(family).check(**layout(**settings))


@pytest.mark.parametrize("settings", TOGETHER, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_axes_together(job, family, settings):
    job(family).check(**layout(**settings))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_seven_layers_on_three_stages(job, schedule):
    job("gpt2", n_layer=7).check(**layout(pp=3, schedule=schedule))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_encoder_and_decoder_on_two_stages(job, schedule):
    job("flan_t5").check(**layout(pp=2, schedule=schedule))


@pytest.mark.parametrize(
    "settings",
    [
        {"dp": 3, "zero": 1, "recompute": "selective"},
        {"dp": 4, "zero": 2, "shard_group": 2, "recompute_layers": 2},
        PROCESSES | {"dp": 2, "zero": 3, "recompute": "full"},
        {"dp": 2, "tp": 2, "pp": 2, "zero": 3},
    ],
    ids=str,
)
def test_zero_and_recompute(job, settings):
    job("qwen2").check(**layout(**settings, micro_batch=1))


def test_fewer_micro_batches_than_stages(job):
    job("gpt2", n_layer=7).check(**layout(pp=4, micro_batch=4))


@pytest.mark.parametrize(("heads", "kv_heads", "tp"), [(14, 2, 3), (14, 2, 4), (9, 3, 2)])
def test_kv_heads_shared_between_ranks(job, heads, kv_heads, tp):
    sizes = {"hidden_size": 4 * heads, "num_attention_heads": heads}
    job("qwen2", **sizes, num_key_value_heads=kv_heads).check(**layout(tp=tp))


@pytest.mark.parametrize("family", ["mistral", "t5"])
def test_packed_documents_across_context_ranks(job, family):
    whole = job(family, training={"batch": 16, "steps": 2})
    whole.check(no_pack=False, batch=8, seq=64, **layout(cp=2))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"tp": 2, "pp": 2}),
        ("llama", {"tp": 2, "sequence_parallel": True, "cp": 2}),
        ("t5", {"dp": 2, "pp": 2, "schedule": "interleaved"}),
    ],
    ids=str,
)
def test_ranks_as_processes(job, family, settings):
    job(family).check(**PROCESSES, **layout(**settings))


@pytest.mark.parametrize("family", ["gpt2", "t5", "roberta_classifier"])
def test_dropout_acts_and_is_the_same_in_any_layout(job, family):
    alone, _ = job(family).run(dropout=None)
    split, _ = job(family).run(dropout=None, **layout(dp=2, tp=2, cp=2, pp=2))
    assert alone[0]["loss"] != pytest.approx(job(family).reference[0][0]["loss"], rel=1e-4)
    assert_same_steps(split, alone)
