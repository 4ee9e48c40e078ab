"""Local SGD and DiLoCo give the updates of a plain PyTorch loop, whatever an island's layout."""

import functools
from types import SimpleNamespace

import pytest

import pictures
from harness import (
    NO_LABEL,
    PROCESSES,
    assert_same_steps,
    random_rows,
    tiny_config,
    train,
    write_rows,
)
from reference import assert_same_training, open_model, row_loss, write_model
from runs import read_tensors

# AdamW's epsilon is large, so that it does not blow up rounding noise. An epoch has steps of 5, 5
# and 1 rows, so in every third step some islands have none.
TRAINING = {"steps": 8, "batch": 5, "lr": 0.01, "warmup": 2, "eps": 1e-3, "weight_decay": 0.1}
STREAMING = {"sync": "diloco", "sync_every": 4, "sync_fragments": 2, "sync_overlap": 2}
METHODS = {
    "local SGD": {"sync": "local-sgd", "islands": 3, "sync_every": 3},
    "DiLoCo": {"sync": "diloco", "islands": 2, "sync_every": 2},
    "one island": {"sync": "diloco", "islands": 1, "sync_every": 3},
    "fragments": STREAMING
    | {"islands": 2, "sync_fragments": 3, "sync_overlap": 0, "outer_lr": 1, "outer_momentum": 0.5},
    "streaming": STREAMING | {"islands": 2},
    "streaming local SGD": STREAMING | {"sync": "local-sgd", "islands": 2, "sync_fragments": 1},
    "bf16": {"sync": "diloco", "islands": 3, "sync_every": 2, "sync_compress": "bf16"},
    "int8": STREAMING | {"islands": 3, "sync_compress": "int8"},
    "int8 among five": {
        "sync": "local-sgd",
        "islands": 5,
        "sync_every": 2,
        "sync_compress": "int8",
    },
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A model with tied embeddings and shared KV heads, and what PyTorch makes of it."""
    from reference_islands import Islands

    folder = tmp_path_factory.mktemp("islands")
    config = tiny_config("llama", num_hidden_layers=2, tie_word_embeddings=True)
    model = write_model(folder / "model", config)
    rows, held = random_rows(11), random_rows(6, seed=1)
    for row in rows[8:10]:  # the second island's rows of the second step
        row["labels"] = [NO_LABEL] * len(row["labels"])

    @functools.cache
    def expected(method, error_feedback=True):
        islands = Islands(open_model(model), TRAINING | METHODS[method], error_feedback)
        return islands.train(rows), islands.mean()

    job = TRAINING | {
        "model": model,
        "data": write_rows(folder / "rows.jsonl", rows),
        "eval_data": write_rows(folder / "held.jsonl", held),
        "eval_every": 3,
        "lr_schedule": "constant",
        "no_shuffle": True,
        "no_pack": True,
    }
    return SimpleNamespace(job=job, rows=rows, held=held, expected=expected)


def mean_loss(model, rows):
    losses, counts = zip(*(row_loss(model, "causal_lm", row) for row in rows), strict=True)
    return sum(losses).item() / sum(counts)


@pytest.mark.parametrize(
    ("method", "layout"),
    [
        ("local SGD", {}),
        ("local SGD", {"dp": 6, "zero": 2, "offload": "cpu"}),
        ("DiLoCo", PROCESSES),
        ("DiLoCo", {"dp": 4, "tp": 2, "pp": 2, "zero": 1, "lazy": True}),
        ("one island", {"dp": 2}),
        ("fragments", {"cp": 2, "micro_batch": 1}),
        ("streaming", PROCESSES | {"dp": 4, "zero": 3}),
        ("streaming", {"tp": 3, "sequence_parallel": True}),
        ("streaming", {"pp": 2, "tile": 3, "offload": "nvme", "offload_depth": "weights"}),
        ("streaming", {"dp": 8, "zero": 1, "shard_group": 2, "replica_rows": (2, 0, 1, 1)}),
        ("streaming local SGD", {}),
    ],
    ids=str,
)
def test_updates_are_those_of_pytorch(world, tmp_path, method, layout):
    expected, model = world.expected(method)
    metrics = train(tmp_path, **world.job | METHODS[method] | layout)

    assert_same_steps(metrics, expected)
    assert metrics[-1]["eval_loss"] == pytest.approx(mean_loss(model, world.held), rel=1e-4)
    assert_same_training(open_model(tmp_path / "model"), model, open_model(world.job["model"]))


def typical_error(actual, expected):
    """A value on the edge may round either way, so this leaves out the worst tenth."""
    import torch

    pairs = zip(actual.parameters(), expected.parameters(), strict=True)
    return torch.cat([(got - want).abs().flatten() for got, want in pairs]).quantile(0.9).item()


@pytest.mark.parametrize(
    ("method", "layout"),
    [
        ("bf16", {"pp": 2}),
        ("int8", {"dp": 6, "tp": 3, "zero": 3}),
        ("int8", PROCESSES),
        ("int8 among five", {}),
    ],
    ids=str,
)
def test_compression_feeds_its_errors_back(world, tmp_path, method, layout):
    expected, model = world.expected(method)
    assert_same_steps(train(tmp_path, **world.job | METHODS[method] | layout), expected)

    _, forgetful = world.expected(method, error_feedback=False)
    error = typical_error(open_model(tmp_path / "model"), model)
    assert error < typical_error(forgetful, model) / 10


def test_islands_train_an_adapter_as_peft_does(world, tmp_path):
    import peft

    from reference_islands import Islands

    config = peft.LoraConfig(r=3, init_lora_weights=False, target_modules=["k_proj", "up_proj"])
    start = peft.get_peft_model(open_model(world.job["model"]), config).eval()
    start.save_pretrained(tmp_path / "adapter")
    settings = METHODS["streaming"]
    islands = Islands(start, TRAINING | settings)
    expected = islands.train(world.rows)

    job = world.job | settings | {"adapter": tmp_path / "adapter", "tp": 2}
    train(tmp_path / "run", **job | {"steps": 3})
    assert_same_steps(train(tmp_path / "run", **job), expected)
    result = peft.PeftModel.from_pretrained(open_model(job["model"]), tmp_path / "run/model")
    assert_same_training(result, islands.mean(), start)


def test_batch_norms_statistics_are_averaged_and_take_no_outer_step(tmp_path):
    """The weights stand still, so two islands see what two ordinary replicas do."""
    pictures.write_folder(tmp_path / "images", each=4)
    model = pictures.write_model(tmp_path / "resnet", pictures.RESNET, pictures.CROPPING)
    job = {"model": model, "data": tmp_path / "images", "batch": 6, "steps": 4, "lr": 0, "dp": 2}
    train(tmp_path / "plain", **job)
    train(tmp_path / "islands", **job, sync="diloco", sync_every=2, sync_compress="int8")

    expected, actual = (
        read_tensors(tmp_path / name / "checkpoints/step-4/weight.safetensors")
        for name in ("plain", "islands")
    )
    statistics = [name for name in expected if "running" in name]
    assert statistics
    for name in statistics:
        assert list(actual[name]) == pytest.approx(list(expected[name]), rel=1e-4, abs=1e-6)
