"""Fixtures for all the Python tests. `harness` and `reference` hold the plain helpers."""

import pytest

pytest.register_assert_rewrite("harness", "reference")


@pytest.fixture(scope="session")
def hub_model():
    """Returns the folder of a model on the Hub, or skips the test if it is out of reach."""

    def download(name):
        from huggingface_hub import snapshot_download

        try:
            patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
            return snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"])
        except OSError as error:
            pytest.skip(f"{name} is not in the cache and cannot be downloaded: {error}")

    return download
