"""The `job` fixture: a tiny model and its data, to train with both Plait and transformers."""

import functools
import json

import pytest

from harness import (
    assert_same_steps,
    random_rows,
    task_of,
    tiny_config,
    train,
    write_rows,
)
from reference import assert_same_training, open_model, train_reference, write_model

# Adam hides a gradient that is wrong by a factor, and so does clipping. The third step has two
# rows, which leaves some ranks without any, and the fourth begins another epoch.
PLAIN_SGD = {
    "steps": 4,
    "batch": 7,
    "optimizer": "sgd",
    "lr": 0.02,
    "lr_schedule": "constant",
    "clip": 0,
}
ROWS = 16


class Job:
    def __init__(self, folders, config, rows, training, saving):
        self.folders = folders
        self.rows = rows or random_rows(ROWS, task_of(config))
        self.training = PLAIN_SGD | training
        self.model = write_model(folders.mktemp("model"), config, **saving)
        self.data = write_rows(folders.mktemp("data") / "rows.jsonl", self.rows)

    @functools.cached_property
    def reference(self):
        """The metrics, the trained model, and the model before training."""
        trained = open_model(self.model)
        return (
            train_reference(trained, self.rows, **self.training),
            trained,
            open_model(self.model),
        )

    def settings(self, **changes):
        exact = {
            "no_shuffle": True,
            "no_pack": True,
            "dropout": 0,
            "export_dtype": "fp32",
        }
        inputs = {"model": self.model, "data": self.data, "seq": 128}
        return exact | inputs | self.training | changes

    def run(self, **changes):
        """Returns Plait's metrics and the folder of its model."""
        out = self.folders.mktemp("run")
        return train(out, **self.settings(**changes)), out / "model"

    def check(self, unused=(), **changes):
        """Plait's steps must match transformers', and under SGD so must every exported weight."""
        metrics, exported = self.run(**changes)
        expected, trained, start = self.reference
        assert_same_steps(metrics, expected)
        reopened = open_model(exported, unused)
        if self.training["optimizer"] == "sgd":
            assert_same_training(reopened, trained, start, unused)


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """`job(family, **config_changes)`. Tests that ask for the same job share its reference."""
    jobs = {}

    def find(family, rows=None, training=None, saving=None, **changes):
        parts = (tiny_config(family, **changes), rows, training or {}, saving or {})
        key = json.dumps(parts)
        if key not in jobs:
            jobs[key] = Job(tmp_path_factory, *parts)
        return jobs[key]

    return find
