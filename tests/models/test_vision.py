"""ResNet and ViT against transformers: losses, gradient norms, and every exported tensor."""

import itertools
import shutil
import subprocess

import pytest

import pictures
from classifiers import BATCH, Classifier
from harness import (
    assert_same_steps,
    evaluate,
    flags,
    plans,
    read_metrics,
    refusal,
    train,
    try_train,
)
from runs import edit_tensor, read_tensors, rewind


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    return folder, pictures.write_folder(folder)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory, data):
    return Classifier(tmp_path_factory, data, pictures.RESNET, pictures.CROPPING)


@pytest.fixture(scope="module")
def vit(tmp_path_factory, data):
    return Classifier(tmp_path_factory, data, pictures.VIT, pictures.STRETCHING)


def name_of(layout):
    return " ".join(flags(**layout)) or "one device"


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"dp": 4},
        {"dp": 1, "tp": 3},
        {"dp": 1, "cp": 3, "lazy": True},
        {"dp": 1, "cp": 8},  # the last images are too low to split
        {"dp": 2, "tp": 2, "cp": 2, "zero": 3, "recompute": "full", "lazy": True},
        {"dp": 2, "pp": 2, "zero": 2, "schedule": "zero-bubble", "recompute": "selective"},
        {"dp": 2, "zero": 1, "offload": "nvme", "offload_depth": "activations"},
        {"devices": 4},
    ],
    ids=name_of,
)
def test_synchronized_batch_norm_gives_pytorchs_result_in_any_layout(resnet, layout):
    resnet.check(sync_batch_norm=True, **layout)


@pytest.mark.parametrize(
    ("layout", "groups"),
    [
        ({"devices": 4}, (4, 1)),  # the planner may choose neither other degrees nor micro-batches
        ({"dp": 2, "cp": 2, "micro_batch": 2}, (2, 2)),
        ({"dp": 1, "pp": 2, "micro_batch": 4}, (1, 2)),
    ],
    ids=str,
)
def test_batch_norm_otherwise_sees_one_micro_batch_of_one_replica(resnet, layout, groups):
    resnet.check(resnet.reference(*groups), **layout)


def test_a_resnet_with_relu(tmp_path_factory, data):
    """For one step, in which no input to it is near 0."""
    config = pictures.RESNET | {"hidden_act": "relu"}
    resnet = Classifier(tmp_path_factory, data, config, pictures.CROPPING)
    resnet.check(resnet.reference(steps=1), steps=1, dp=2, cp=2, sync_batch_norm=True)


def test_the_other_options_of_a_resnet(tmp_path_factory, data):
    for options in (
        {"layer_type": "basic", "downsample_in_first_stage": True, "hidden_act": "gelu"},
        {"downsample_in_bottleneck": True},
    ):
        Classifier(tmp_path_factory, data, pictures.RESNET | options, pictures.CROPPING).check(cp=2)


def test_a_strided_shortcut_from_few_channels(tmp_path_factory, data):
    config = pictures.RESNET | {"embedding_size": 4, "downsample_in_first_stage": True}
    even = pictures.CROPPING | {"size": 64}
    Classifier(tmp_path_factory, data, config, even).check()


def test_flags_that_cannot_act_on_a_resnet_are_refused(resnet, tmp_path):
    assert "finds no matrix" in refusal(tmp_path, **resnet.settings(tile=3))
    mean = "embedder.embedder.normalization.running_mean"
    assert "freeze both, or neither" in refusal(tmp_path, **resnet.settings(freeze=mean))


def test_a_vit_with_narrow_heads_that_do_not_divide_its_width(tmp_path_factory, data):
    config = pictures.VIT | {"head_dim": 4, "num_attention_heads": 5}
    Classifier(tmp_path_factory, data, config, pictures.STRETCHING).check(tp=2)


def test_a_vit_that_is_not_built_in_is_imported_on_request(tmp_path_factory, data):
    config = pictures.VIT | {"hidden_act": "mish", "architectures": ["ViTForImageClassification"]}
    Classifier(tmp_path_factory, data, config, pictures.STRETCHING).check(**{"import": True})


def test_a_frozen_batch_norm_keeps_and_uses_its_running_statistics(resnet):
    part = "resnet.encoder.stages.0"
    out = resnet.check(resnet.reference(frozen=part), freeze=part, cp=2, tp=2)

    subprocess.run(["plait", "export", out, "--out", out / "again"], check=True)
    weights = [out / folder / "model.safetensors" for folder in ("model", "again")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"dp": 2, "tp": 2, "pp": 2, "sequence_parallel": True, "micro_batch": 2, "tile": 4},
        {"dp": 2, "cp": 4, "zero": 3, "recompute": "full", "lazy": True},
    ],
    ids=name_of,
)
def test_vit_gives_transformers_result_in_any_layout(vit, layout):
    vit.check(**layout)


def test_vit_reads_the_names_that_transformers_has_in_memory(tmp_path_factory, data):
    config = pictures.VIT | {"qkv_bias": False}
    Classifier(
        tmp_path_factory, data, config, pictures.STRETCHING, save_original_format=False
    ).check()


def test_dropout_in_vit_is_the_same_in_every_layout(vit, tmp_path):
    alone = train(tmp_path / "a", **vit.settings(dropout=0.3))
    split = {"dp": 1, "cp": 2, "tp": 2, "sequence_parallel": True}
    assert_same_steps(train(tmp_path / "b", **vit.settings(dropout=0.3, **split)), alone)
    assert alone[0]["loss"] != pytest.approx(vit.reference()[0][0]["loss"], rel=1e-3)


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_evaluation_gives_transformers_loss_and_accuracy(request, family):
    job = request.getfixturevalue(family)
    out = job.check(eval_data=job.data, dp=1, tp=2, cp=2)
    expected = pytest.approx(job.scores(job.reference()[1]), rel=1e-4)
    last = read_metrics(out)[-1]
    assert (last["eval_loss"], last["eval_accuracy"]) == expected

    scores = evaluate(out, dp=2)
    assert (scores["loss"], scores["accuracy"]) == expected


def test_a_run_resumes_in_another_layout_with_its_running_statistics(resnet, tmp_path):
    settings = resnet.settings(sync_batch_norm=True, optimizer="adamw", lr=1e-3, clip=0.1)
    settings |= {"save_every": 2, "eval_data": resnet.data}
    whole = train(tmp_path / "whole", **settings, dp=2, zero=1)
    resumed = train(rewind(tmp_path / "whole", 2, tmp_path / "cut"), **settings, dp=1, tp=2, pp=2)
    assert_same_steps(resumed, whole)
    assert resumed[-1]["eval_loss"] == pytest.approx(whole[-1]["eval_loss"], rel=1e-4)


def test_neither_clipping_nor_adam_touches_the_running_statistics(resnet, tmp_path):
    def statistics(name, **changes):
        train(tmp_path / name, **resnet.settings(steps=1, **changes))
        return dict(pictures.open_model(tmp_path / name / "model").named_buffers())

    adam = statistics("adam", optimizer="adamw", clip=1e-3, weight_decay=0.5)
    assert all(adam[name].equal(tensor) for name, tensor in statistics("sgd").items())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bit_types_stay_near_fp32(resnet, tmp_path, precision):
    (step,) = train(tmp_path, **resnet.settings(precision=precision, steps=1, cp=2))
    exact = resnet.reference()[0][0]
    assert step["loss"] == pytest.approx(exact["loss"], rel=0.02)
    assert step["grad_norm"] != pytest.approx(exact["grad_norm"], rel=1e-5), "it ran in fp32"

    expected, actual = map(pictures.open_model, (resnet.model, tmp_path / "model"))
    expected.train()(resnet.pixels[:BATCH])
    for name, buffer in expected.named_buffers():
        assert actual.get_buffer(name).tolist() == pytest.approx(buffer.tolist(), abs=0.01), name


def test_a_step_that_overflows_leaves_the_running_statistics_alone(resnet, tmp_path):
    steep = shutil.copytree(resnet.model, tmp_path / "steep")
    edit_tensor(steep / "model.safetensors", "classifier.1.weight", lambda _, value: 1000 * value)
    (step,) = train(tmp_path / "run", **resnet.settings(model=steep, precision="fp16", steps=1))
    assert step["skipped"]

    start, end = (read_tensors(f / "model.safetensors") for f in (steep, tmp_path / "run/model"))
    statistics = [name for name in start if "running" in name]
    assert statistics and all(end[name] == start[name] for name in statistics)


def test_other_classes_get_a_new_head(resnet, tmp_path):
    for old, new in (("cat", "10"), ("ant", "9")):
        shutil.copytree(resnet.data / old, tmp_path / "images" / new)
    result = try_train(tmp_path / "run", **resnet.settings(data=tmp_path / "images", steps=1))
    assert "new: classifier.1.weight, classifier.1.bias" in result.stderr
    assert pictures.open_model(tmp_path / "run/model").config.id2label == {0: "9", 1: "10"}
    assert (tmp_path / "run/model/preprocessor_config.json").exists()

    command = ["plait", "eval", "--model", resnet.model, "--data", tmp_path / "images"]
    assert "lacks some of the data's classes" in subprocess.getoutput(" ".join(map(str, command)))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("", "--dp 8 --micro-batch 8"),
        ("--tp 2", "--dp 4 --micro-batch 16"),
        ("--sync-batch-norm --micro-batch 2", "--dp 8 --micro-batch 2"),
    ],
)
def test_every_plan_normalizes_the_same_rows_together(resnet, asked, expected):
    for plan in plans(*asked.split(), model=resnet.model, cluster="8xH100", batch=64):
        value_of = dict(itertools.pairwise(plan["flags"]))
        assert f"--dp {value_of['--dp']} --micro-batch {value_of['--micro-batch']}" == expected


def test_what_a_model_of_images_cannot_do_is_refused(resnet, vit, tmp_path):
    for job, changes, message in [
        (vit, {"sync_batch_norm": True}, "is for batch norm, which the model lacks"),
        (vit, {"lora_rank": 2}, "lacks LoRA for models of images"),
        (vit, {"seq": 3}, "cannot cut an image's 7 patches"),
        (vit, {"cp": 8}, "--cp 8 exceeds the 7 tokens of an image"),
        (vit, {"freeze": "vit.enc"}, "name some of classifier, vit.embeddings, vit.encoder,"),
        (resnet, {"freeze": ["resnet", "classifier"]}, "leaves nothing to train"),
        (resnet, {"tp": 4}, "--tp 4 exceeds the model's 3 channels"),
    ]:
        assert message in refusal(tmp_path, **job.settings(**changes))
