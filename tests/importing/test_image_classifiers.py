"""`plait train` and `eval` on classifiers of images that are imported."""

import pytest

import pictures
from classifiers import Classifier
from harness import evaluate, read_metrics, train

NAMES = {"id2label": dict(enumerate(pictures.CLASSES))}
SQUARE = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}

# Shifted windows of attention, and stochastic depth.
SWIN = NAMES | {
    "model_type": "swin",
    "architectures": ["SwinForImageClassification"],
    "image_size": 16,
    "patch_size": 2,
    "embed_dim": 8,
    "depths": [2, 1],
    "num_heads": [2, 4],
    "window_size": 4,
}

# Depthwise convolutions, and batch norm at a momentum of its own.
MOBILENET = NAMES | {
    "model_type": "mobilenet_v1",
    "architectures": ["MobileNetV1ForImageClassification"],
    "depth_multiplier": 0.01,
    "min_depth": 4,
    "hidden_act": "silu",
    "classifier_dropout_prob": 0.0,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    return folder, pictures.write_folder(folder)


@pytest.fixture(scope="module")
def swin(tmp_path_factory, data):
    return Classifier(tmp_path_factory, data, SWIN | {"drop_path_rate": 0.5}, SQUARE)


def test_stochastic_depth_acts_in_training_and_not_in_evaluation(swin, tmp_path):
    first, *_ = train(tmp_path, **swin.settings(steps=1, batch=15, eval_data=swin.data))
    assert first["loss"] != pytest.approx(swin.scores(pictures.open_model(swin.model))[0], rel=1e-3)

    loss, accuracy = swin.scores(pictures.open_model(tmp_path / "model"))
    assert read_metrics(tmp_path)[0]["eval_loss"] == pytest.approx(loss, rel=1e-4)
    scores = evaluate(tmp_path)
    assert (scores["loss"], scores["accuracy"]) == pytest.approx((loss, accuracy), rel=1e-4)


def test_a_split_transformer_trains_as_in_transformers(swin):
    reference = swin.reference(steady=True)
    swin.check(reference, dropout=0, devices=4, tp=2, pp=2)


def test_batch_norm_keeps_its_own_momentum(tmp_path_factory, data):
    large = SQUARE | {"size": {"height": 65, "width": 97}}
    mobilenet = Classifier(tmp_path_factory, data, MOBILENET, large)
    mobilenet.check(mobilenet.reference(steps=1), steps=1, dp=2, zero=3, sync_batch_norm=True)


def test_batch_norm_over_patches_trains_as_in_transformers(tmp_path_factory, data):
    sizes = {"hidden_sizes": [16, 24, 32], "num_attention_heads": [2, 2, 2], "key_dim": [4, 4, 4]}
    config = {"model_type": "levit", "architectures": ["LevitForImageClassification"]}
    config |= NAMES | sizes | {"image_size": 96, "depths": [1, 1, 1]}
    processor = SQUARE | {"size": {"height": 96, "width": 96}}
    levit = Classifier(tmp_path_factory, data, config, processor)
    levit.check(levit.reference(steps=1), steps=1, dp=2, sync_batch_norm=True)


def test_a_model_with_other_classes_gets_a_new_head(tmp_path_factory, data):
    config = SWIN | {"drop_path_rate": 0.0, "id2label": {"0": "no", "1": "yes"}}
    folder = pictures.write_model(tmp_path_factory.mktemp("model"), config, SQUARE)
    out = tmp_path_factory.mktemp("run")
    train(out, model=folder, data=data[0], steps=1, lr=1e-30)

    before, after = pictures.open_model(folder), pictures.open_model(out / "model")
    assert list(after.config.id2label.values()) == pictures.CLASSES
    assert after.swin.layernorm.weight.equal(before.swin.layernorm.weight)


def test_relus_that_rounding_flips_do_not_fail_the_check():
    import transformers

    from plait.importing.architectures import new_model
    from plait.importing.pretrained import import_pretrained

    named = {"architectures": ["ResNetForImageClassification"]}
    model = new_model(transformers.ResNetConfig(depths=[2] * 4, **named), with_weights=False)
    imported, *_ = import_pretrained(model, None, [224, 224, 3])
    assert imported.fallback_ops["conv2d"] == 29 and not imported.mixes_rows
