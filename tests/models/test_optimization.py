"""The loss, the optimizer and the precisions, against transformers and PyTorch."""

import math

import pytest

from harness import NO_LABEL, PROCESSES, VOCAB, assert_same_steps

ADAMW = {"optimizer": "adamw", "lr": 3e-3, "steps": 6}


def row_with_labels(count, length=121):
    ids = [(7 * i * i + 13 * count) % VOCAB for i in range(length)]
    return {
        "input_ids": ids,
        "labels": [NO_LABEL] * (length - count) + ids[length - count :],
    }


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_accumulation_that_does_not_divide(job, family, ranks):
    job(family).check(devices=ranks, dp=ranks, micro_batch=2 if ranks < 4 else 1)


@pytest.mark.parametrize(("family", "ranks"), [("gpt2", 2), ("qwen3", 3)])
def test_ranks_as_processes(job, family, ranks):
    job(family).check(**PROCESSES, devices=ranks, dp=ranks)


def test_accumulated_rows_weigh_by_their_labels(job):
    rows = [row_with_labels(10), row_with_labels(100)]
    job("gpt2", rows, {"batch": 2, "steps": 2}).check(micro_batch=1)


def test_ranks_weigh_by_their_labels(job):
    rows = [row_with_labels(count, length=203) for count in (0, 3, 200)]
    job("gpt2", rows, {"batch": 3, "steps": 2}, n_positions=211).check(devices=3, dp=3, seq=208)


@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine"])
def test_adamw_with_warmup_and_decay(job, schedule):
    training = ADAMW | {
        "lr_schedule": schedule,
        "warmup": 2,
        "weight_decay": 5.0,
        "clip": 1.0,
    }
    job("qwen2", training=training).check(devices=2, dp=2)


def test_adamw_betas_and_epsilon(job):
    job("gpt2", training=ADAMW | {"betas": (0.5, 0.7), "eps": 1e-2}).check()


def test_decay_spares_what_is_stored_with_one_dimension(job):
    # The graph sees GPT-2's attention bias as [qkv, heads, head_dim].
    job("gpt2", training={"weight_decay": 0.5}).check()


@pytest.mark.parametrize("mesh", [{"dp": 3}, {"dp": 2, "tp": 2}, {"tp": 2, "pp": 2}], ids=str)
def test_clipping_that_fires_at_every_step(job, mesh):
    clipped = job("qwen2", training={"clip": 0.25, "lr": 0.5})
    assert all(step["grad_norm"] > 0.25 for step in clipped.reference[0])
    clipped.check(devices=math.prod(mesh.values()), **mesh)


@pytest.mark.parametrize("family", ["gpt2", "mistral", "t5", "roberta"])
def test_packed_documents_train_as_if_alone(job, family):
    # A step is the whole file, whose 16 documents fit into 8 rows only if they are packed.
    whole = job(family, training={"batch": 16, "steps": 2})
    whole.check(no_pack=False, batch=8, seq=64, devices=2, dp=2)


def test_a_classifiers_batch_counts_examples(job):
    job("bert_classifier").check(no_pack=False, seq=128)


def test_heads_of_a_size_that_flash_attention_takes(job):
    wide = job("gpt2", n_embd=40)
    metrics, _ = wide.run(precision="bf16")
    assert_same_steps(metrics, wide.reference[0], loss=1e-2, grad_norm=5e-2)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 1e-2), ("fp16", 2e-3)])
@pytest.mark.parametrize("family", ["gpt2", "qwen3", "t5"])
def test_half_precisions_stay_near(job, family, precision, tolerance):
    metrics, _ = job(family).run(precision=precision, devices=2, dp=2)
    expected = job(family).reference[0]
    assert_same_steps(metrics, expected, loss=tolerance, grad_norm=5 * tolerance)
    assert abs(metrics[0]["grad_norm"] / expected[0]["grad_norm"] - 1) > 1e-6, "it ran in fp32"
