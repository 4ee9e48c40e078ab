"""Trains a small ResNet from scratch on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import gzip
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from table import print_markdown
from workload import read_metrics

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = [
    "top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]
TARGET = 0.85

CONFIG = {
    "model_type": "resnet",
    "layer_type": "basic",
    "num_channels": 1,
    "image_size": 28,
    "embedding_size": 32,
    "hidden_sizes": [32, 64],
    "depths": [1, 1],
}
FLAGS = (
    "--from-scratch --epochs 1 --batch 128 --lr 3e-3 --warmup 50 --weight-decay 0.05 "
    "--device cpu --threads 1 --eval-every 160 --no-save"
)


def write_images(source: Path, split: str, folder: Path) -> Path:
    """From the data set's IDX files, whose headers have 16 and 8 bytes."""

    def read(name: str, header: int) -> np.ndarray:
        contents = gzip.decompress((source / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header)

    for name in CLASSES:
        (folder / name).mkdir(parents=True)
    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(folder / CLASSES[label] / f"{index:05}.pgm")
    return folder


def processor_seconds(command: list[str | Path], folder: Path) -> float:
    """Of the command and all that it starts."""
    before = os.times()
    environment = os.environ | {"PLAIT_CACHE": str(folder / "cache")}
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def fashion_table(source: Path) -> bool:
    """Says whether the accuracy on the test images meets the target."""
    print("\n## A ResNet on Fashion-MNIST\n", flush=True)
    if not source.is_dir():
        print(f"Skipped: {source} is missing. Install Debian's dataset-fashion-mnist.")
        return True

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").mkdir()
        (folder / "model/config.json").write_text(json.dumps(CONFIG))
        flags = [
            *(*FLAGS.split(), "--model", folder / "model"),
            *("--data", write_images(source, "train", folder / "train")),
            *("--eval-data", write_images(source, "t10k", folder / "test")),
        ]
        decoding = processor_seconds(["plait", "plan", *flags], folder)
        training = processor_seconds(["plait", "train", *flags, "--out", folder / "run"], folder)
        metrics = read_metrics(folder / "run")

    rows = [["step", "test loss", "test accuracy"]]
    for row in (row for row in metrics if "eval_accuracy" in row):
        rows.append([str(row["step"]), f"{row['eval_loss']:.3f}", f"{row['eval_accuracy']:.2%}"])
    print_markdown(rows)

    is_met = metrics[-1]["eval_accuracy"] >= TARGET
    print(
        f"\nCPU seconds: {decoding:.0f} to decode and plan, {training:.0f} to train and evaluate."
    )
    print(f"Target: {TARGET:.0%}, {'met' if is_met else 'MISSED'}.")
    return is_met
