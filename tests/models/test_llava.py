"""LLaVA against transformers, whole and with parts frozen."""

import functools
import re
import shutil

import pytest

import pictures
from harness import (
    NO_LABEL,
    assert_same_steps,
    flags,
    refusal,
    train,
    try_train,
    write_config,
    write_rows,
)
from pictures import IMAGE_TOKEN
from reference import assert_same_training, libraries

STEPS, BATCH, RATE = 3, 7, 0.02
SGD = {"steps": STEPS, "batch": BATCH, "optimizer": "sgd", "lr": RATE, "clip": 0}
PATCHES = 9


class Llava:
    def __init__(self, folders, data, config, **saving):
        self.folders = folders
        self.data, self.rows = data
        self.model = pictures.write_model(folders.mktemp("model"), config, pictures.CLIP, **saving)
        self.reference = functools.cache(self._reference)

    def _reference(self, frozen):
        torch, _ = libraries()
        model = pictures.open_model(self.model)
        for part in frozen:
            model.model.get_submodule(part).requires_grad_(False)
        if "language_model" in frozen:
            model.lm_head.requires_grad_(False)

        def loss(group):
            row = self.rows[group[0]]
            ids = [i for i in row["input_ids"] for _ in range(PATCHES if i == IMAGE_TOKEN else 1)]
            labels = [NO_LABEL if i == IMAGE_TOKEN else i for i in ids]
            paths = [self.data.parent / row["image"]] if "image" in row else []
            pixels = pictures.pixels_of(self.model, paths) if paths else None
            count = sum(label != NO_LABEL for label in labels[1:])
            mean = model(torch.tensor([ids]), pixels, labels=torch.tensor([labels])).loss
            return mean * count, count

        def groups(step):
            return [[row] for row in range(len(self.rows))[step % 2 * BATCH :][:BATCH]]

        return pictures.train_reference(model, groups, loss, steps=STEPS, lr=RATE), model

    def settings(self, **changes):
        inputs = {"model": self.model, "data": self.data, "no_shuffle": True}
        return SGD | inputs | {"lr_schedule": "constant"} | changes

    def check(self, frozen=(), **changes):
        out = self.folders.mktemp("run")
        expected, trained = self.reference(frozen)
        assert_same_steps(train(out, **self.settings(freeze=frozen or None, **changes)), expected)
        exported = pictures.open_model(out / "model")
        assert_same_training(exported, trained, pictures.open_model(self.model))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")
    rows = pictures.write_captions(folder)
    return write_rows(folder / "rows.jsonl", rows), rows


@pytest.fixture(scope="module")
def llava(tmp_path_factory, data):
    return Llava(tmp_path_factory, data, pictures.LLAVA)


@pytest.mark.parametrize(
    ("frozen", "layout"),
    [
        ((), {}),
        ((), {"dp": 1, "tp": 2, "cp": 2, "sequence_parallel": True, "tile": 2, "lazy": True}),
        (("vision_tower",), {"dp": 2, "pp": 3, "zero": 3, "micro_batch": 1, "lazy": True}),
        (("vision_tower", "language_model"), {"dp": 1, "pp": 4, "schedule": "zero-bubble"}),
        (("vision_tower", "language_model"), {"offload": "nvme", "offload_depth": "weights"}),
    ],
    ids=lambda value: " ".join(flags(**value) if isinstance(value, dict) else value),
)
def test_llava_gives_transformers_result(llava, frozen, layout):
    llava.check(frozen, **layout)


def test_siglip_and_a_tied_qwen_under_the_names_that_transformers_has_in_memory(
    tmp_path_factory, data
):
    config = pictures.LLAVA | {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
    config["vision_config"] = config["vision_config"] | {
        "model_type": "siglip_vision_model",
        "vision_use_head": False,
    }
    config["text_config"] = config["text_config"] | {
        "model_type": "qwen2",
        "tie_word_embeddings": True,
    }
    Llava(tmp_path_factory, data, config, save_original_format=False).check(dp=1, pp=2)


def test_a_stored_head_that_differs_from_the_table_it_is_tied_to_is_refused(llava, tmp_path):
    text_config = pictures.LLAVA["text_config"] | {"tie_word_embeddings": True}
    folder = shutil.copytree(llava.model, tmp_path / "model")
    write_config(folder, pictures.LLAVA | {"text_config": text_config})
    message = refusal(tmp_path / "run", **llava.settings(model=folder))
    assert "different values" in message and "language_model.lm_head.weight" in message


def test_the_summary_counts_each_parts_images(llava, tmp_path):
    named = {"input_ids": [IMAGE_TOKEN, 6], "image_path": str(llava.data.parent / "0.png")}
    rows = write_rows(tmp_path / "rows.jsonl", [named, named, {"input_ids": [5, 6]}, named])
    result = try_train(tmp_path / "run", **llava.settings(data=rows, hold_out=1, steps=1))
    assert re.findall(r"with (\d+) image", result.stderr) == ["2", "1"]


def test_bad_rows_are_refused(llava, tmp_path):
    image = str(llava.data.parent / "0.png")
    for row, message in [
        ({"input_ids": [5, IMAGE_TOKEN, 6]}, 'line 1: the row has the image token, but no "image"'),
        ({"input_ids": [5, 6], "image": image}, "has an image and 0 image tokens"),
        ({"input_ids": [IMAGE_TOKEN, 6], "images": [image, image]}, "one image in a row"),
        ({"input_ids": [IMAGE_TOKEN, 6], "image": {"bytes": ""}}, "must be the path of a file"),
        ({"input_ids": [IMAGE_TOKEN, 6], "image": "gone.png"}, "cannot read the image"),
    ]:
        rows = write_rows(tmp_path / "rows.jsonl", [row])
        assert message in refusal(tmp_path / "run", **llava.settings(data=rows))
