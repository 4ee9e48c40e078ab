"""Every job file in examples/ trains."""

import math
import subprocess
from pathlib import Path

import pytest
import tomllib

from harness import read_metrics

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_takes_a_step(example, hub_model, tmp_path):
    job = tomllib.loads(example.read_text())
    hub_model(job["model"])
    flags = ["--steps", "1", "--transport", "threads", "--no-save", "--keep-best=false"]
    subprocess.run(["plait", "train", example, *flags], cwd=tmp_path, check=True)

    (row,) = read_metrics(tmp_path / "run")
    assert 0 < row["loss"] < math.log(50_000)
    assert ("eval_loss" in row) == ("hold-out" in job)
