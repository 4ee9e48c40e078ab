"""Packed documents must not see each other."""

import pytest

from harness import NO_LABEL, tiny_config, train, write_config, write_rows


@pytest.mark.parametrize("mesh", [{}, {"devices": 2, "cp": 2}])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_second_document_does_not_depend_on_the_first(tmp_path, family, mesh):
    """Each step is one row, in which only the second document has labels."""
    second = {"input_ids": list(range(40, 53))}
    rows = []
    for first in ([5] * 11, [5] * 10 + [6], [7] * 9):
        rows += [{"input_ids": first, "labels": [NO_LABEL] * len(first)}, second]
    rows += [{"input_ids": [5] * 11 + second["input_ids"]}]
    rows[-1]["labels"] = [NO_LABEL] * 12 + second["input_ids"][1:]

    metrics = train(
        tmp_path / "run",
        model=write_config(tmp_path / "model", tiny_config(family, initializer_range=0.3)),
        data=write_rows(tmp_path / "rows.jsonl", rows),
        **{"from_scratch": True, "no_save": True, "no_shuffle": True, "dropout": 0},
        **{"optimizer": "sgd", "lr": 1e-30, "batch": 1, "seq": 24, **mesh},
    )
    assert [step["tokens"] for step in metrics] == [24, 24, 22, 24]
    packed, changed, moved, joined = (step["loss"] for step in metrics)
    assert changed == packed
    assert moved == pytest.approx(packed, rel=1e-5)
    assert joined != pytest.approx(packed, rel=1e-3)
