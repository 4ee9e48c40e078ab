"""Parameter servers give the single-device result, or are refused."""

import pytest

from harness import assert_same_steps, refusal, train
from runs import tiny_job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    return tiny_job(folder) | {"steps": 3, "optimizer": "sgd", "lr": 0.1}


@pytest.fixture(scope="module")
def expected(job, tmp_path_factory):
    return train(tmp_path_factory.mktemp("one") / "run", **job, devices=1, no_save=True)


@pytest.mark.parametrize(
    "layout",
    [
        {"dp": 3, "reduce": "parameter-server"},
        {"dp": 3, "pp": 2, "servers": 2, "lazy": True},
    ],
)
def test_servers_give_the_result_of_one_device(job, expected, layout, tmp_path):
    out = tmp_path / "run"
    assert_same_steps(train(out, **job, **layout, no_save=True), expected)
    assert 'reduce = "parameter-server"' in (out / "job.toml").read_text()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"reduce": "parameter-server", "zero": 1}, "leaves parameter servers nothing to do"),
        ({"reduce": "all-reduce", "servers": 2}, "but --reduce is all-reduce"),
        ({"servers": 3}, "--servers 3 exceeds the 2 ranks"),
    ],
)
def test_impossible_servers_are_refused(job, settings, cause, tmp_path):
    assert cause in refusal(tmp_path / "run", **job, dp=2, **settings)
