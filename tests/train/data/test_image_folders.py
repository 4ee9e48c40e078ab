"""Folders of images as `plait prepare` and `plait train` read them."""

import json
import os
from pathlib import Path

import pytest

import pictures
from harness import plait, refusal, train, try_train, write_config


@pytest.fixture
def job(tmp_path):
    """A model that is only a config, and so has no image processor of its own."""
    pictures.write_folder(tmp_path / "images", each=2)
    config = {"model_type": "resnet", "hidden_sizes": [8], "depths": [1], "image_size": 16}
    return {"model": write_config(tmp_path / "model", config), "data": tmp_path / "images"}


def test_images_are_decoded_once_and_again_when_they_change(job, tmp_path, monkeypatch):
    for index in range(4):
        pictures.write_image(job["data"] / "cat/more" / f"{index}.JPEG", index)
    for stray in ("cat/notes.txt", "cat/._0.jpg", ".git/HEAD", "README.md"):
        (job["data"] / stray).parent.mkdir(exist_ok=True)
        (job["data"] / stray).write_text("no image")

    shown = plait("prepare", **job, show=True).stdout
    assert "10 images of 16 x 16; 3 classes: ant, bee, cat; skipped 1 row not named as" in shown
    assert [line[-4:-1] for line in shown.splitlines()[:3]] == ["ant", "cat", "bee"]

    with monkeypatch.context() as patch:
        patch.setenv("PLAIT_PYTHON", "no-python")
        result = try_train(tmp_path / "run", **job, from_scratch=True, hold_out=4)
        assert result.returncode == 0, result.stderr
    processor = json.loads((tmp_path / "run/model/preprocessor_config.json").read_text())
    assert processor["size"] == {"height": 16, "width": 16}

    image = job["data"] / "ant/0.jpg"
    image.write_bytes(image.read_bytes()[:-200])
    assert f"the image {image} is broken" in plait("prepare", **job).stderr
    assert not list(Path(os.environ["PLAIT_CACHE"]).glob("images/*/*.partial"))


def test_classes_with_unusual_names_are_kept(job):
    for name in ("LICENSE_PLATE", "Cat", "README_files"):
        pictures.write_image(job["data"] / name / "0.png", 0)
    (job["data"] / "LICENSES").mkdir()
    (job["data"] / "LICENSES/MIT.txt").write_text("no image")

    result = plait("prepare", **job)
    assert "5 classes: Cat, LICENSE_PLATE, ant, bee, cat" in result.stdout
    assert "Cat and cat become two classes" in result.stderr


def test_a_link_to_a_folder_is_followed_once(job, tmp_path):
    pictures.write_image(tmp_path / "elsewhere/0.png", 0)
    (job["data"] / "cat/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(job["data"])
    assert plait("prepare", **job).stdout.startswith("7 images")


def test_a_folder_of_another_shape_is_refused(job, tmp_path):
    def message(**changes):
        return refusal(tmp_path / "run", **job | changes, from_scratch=True)

    assert "is not a folder" in message(data=job["data"] / "ant/0.jpg")
    assert "0.jpg has no class" in message(data=job["data"] / "ant")
    assert "cat is not one of the model's classes (ant, bee)" in message(labels=["ant", "bee"])

    (tmp_path / "splits").mkdir()
    assert "has no subfolders" in message(data=tmp_path / "splits")
    for name in ("a", "b"):
        (tmp_path / "splits" / name).mkdir()
    assert "hold no images" in message(data=tmp_path / "splits")
    job["data"].rename(tmp_path / "splits/train")
    assert "train looks like a split of the data" in message(data=tmp_path / "splits")


def test_a_classifier_keeps_its_classes_whatever_the_case_of_the_folders(job):
    config = json.loads((job["model"] / "config.json").read_text())
    config["id2label"] = dict(enumerate(["Cat", "Bee", "Ant"]))
    write_config(job["model"], config)
    assert "3 classes: Cat, Bee, Ant" in plait("prepare", **job).stdout


def test_classes_are_the_folders_with_images_in_the_order_of_their_numbers(job):
    for name, number in zip(pictures.CLASSES, (10, 2, 1), strict=True):
        (job["data"] / name).rename(job["data"] / str(number))
    (job["data"] / "unsorted/empty").mkdir(parents=True)
    assert "3 classes: 1, 2, 10" in plait("prepare", **job).stdout

    (job["data"] / "unsorted/a.heic").touch()
    assert "only such files as a.heic" in plait("prepare", **job).stderr


def test_splits_whose_images_lie_side_by_side_are_no_classes(job):
    for name, split in zip(pictures.CLASSES, ("seg_train", "Val", "test set"), strict=True):
        (job["data"] / name).rename(job["data"] / split)
    assert "looks like a split" in plait("prepare", **job).stderr


def test_small_classes_have_their_share_of_the_last_images(job, tmp_path):
    image = job["data"] / "ant/0.jpg"
    data = tmp_path / "tail"
    for name, count in [("big", 40), *((f"small{x}", 2) for x in range(20))]:
        (data / name).mkdir(parents=True)
        for index in range(count):
            (data / name / f"{index}.jpg").symlink_to(image)

    # All images are alike, so the model learns to name the big class.
    model = write_config(tmp_path / "vit", pictures.VIT)
    settings = {"from_scratch": True, "hold_out": 8, "batch": 72, "steps": 10, "lr": 0.02}
    assert train(tmp_path / "run", model=model, data=data, **settings)[-1]["eval_accuracy"] == 0.5
