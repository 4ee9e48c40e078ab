"""Data sets by name, through a stand-in for the `datasets` library and through the real one."""

import importlib.util
import os
import sys

import pytest
import tomllib

from harness import random_rows, refusal, train, write_rows
from plait.errors import InputError
from plait.hub_data import fetch_data
from runs import results, tiny_job

STAND_IN = """
import types
import pyarrow, pyarrow.parquet

def disable_progress_bars(): ...

def load_dataset(name, subset, split):
    if (name, subset, split) != ("owner/name", "main", "test[:99]"):
        raise FileNotFoundError("no such data set")
    table = pyarrow.Table.from_pylist({rows})
    return types.SimpleNamespace(to_parquet=lambda out: pyarrow.parquet.write_table(table, out))
"""


def test_a_name_is_fetched_once_and_stays_in_the_job(tmp_path, monkeypatch):
    (tmp_path / "datasets.py").write_text(STAND_IN.format(rows=random_rows(11)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    job, name = tiny_job(tmp_path), "hf:owner/name:main:test[:99]"

    assert "no such data set" in refusal(tmp_path / "run", **job | {"data": "hf:owner/other"})
    metrics = train(tmp_path / "run", **job | {"data": name})
    assert results(metrics) == results(train(tmp_path / "local", **job))
    assert tomllib.loads((tmp_path / "run/job.toml").read_text())["data"] == [name]

    monkeypatch.setenv("PLAIT_PYTHON", "false")
    assert results(train(tmp_path / "again", **job | {"data": name})) == results(metrics)


def test_the_real_library_on_a_folder(tmp_path, monkeypatch):
    if not importlib.util.find_spec("datasets"):
        pytest.skip("the optional datasets library is not installed")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "set").mkdir()
    write_rows(tmp_path / "set/test.jsonl", random_rows(15))

    job = tiny_job(tmp_path)
    metrics = train(tmp_path / "run", **job | {"data": f"hf:{tmp_path}/set::test[:11]"})
    assert results(metrics) == results(train(tmp_path / "local", **job))


def test_says_how_to_install_the_library(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match="pip install datasets"):
        fetch_data("hf:owner/name", tmp_path / "a.parquet")
