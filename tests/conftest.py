"""Fixtures for all the Python tests. The modules beside it hold the plain helpers."""

import pytest

pytest.register_assert_rewrite("classifiers", "harness", "reference")


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory):
    """Keeps the tests' token files out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_gpus():
    """Lets one GPU serve any number of NCCL ranks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAIT_SHARE_GPUS", "1")
        yield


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
