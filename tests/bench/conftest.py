import importlib
from pathlib import Path

import pytest


@pytest.fixture
def bench(monkeypatch):
    """Imports one of the benchmark's modules."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    return importlib.import_module
