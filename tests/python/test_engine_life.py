"""An engine in a program that is interrupted, forks, or changes things around it."""

import copy
import os
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import plait
from own_loops import (
    HERE,
    Regressor,
    assert_same_weights,
    plain_steps,
    regress,
    regression_batch,
    squared_error,
    text_batch,
    tiny_language_model,
)
from plait.engine.trainer import Trainer

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")


def two_losses(model):
    losses = {
        name: plait.Loss(squared_error, part, plait.SGD(0.1))
        for name, part in model.named_children()
    }
    return plait.parallelize(model, regression_batch(5), losses=losses, **HERE)


def before_each(patch, method, action):
    original = getattr(Trainer, method)
    patch.setattr(Trainer, method, lambda *given: (action(), original(*given))[1])


@pytest.mark.parametrize(("method", "rows"), [("step", 5), ("__init__", 7)])
def test_ctrl_c_waits_for_the_end_of_a_step(monkeypatch, method, rows):
    model, batches = Regressor(), [regression_batch(5), regression_batch(rows)]
    unbroken, engine = two_losses(copy.deepcopy(model)), two_losses(model)
    for batch in batches:
        unbroken.step(batch)

    engine.step(batches[0])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job lacks
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_each(patch, method, lambda: signal.raise_signal(signal.SIGINT))
        engine.step(batches[1])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    engine.save("saved")
    assert engine.resume("saved") == 2
    assert_same_weights(engine.state_dict(), unbroken.state_dict())
    assert os.listdir() == ["saved"]


def test_a_larger_batch_that_is_refused_late_leaves_the_state():
    model = Regressor()
    engine = regress(model)
    engine.step(regression_batch(5))
    trained = engine.state_dict()
    model.first = nn.Linear(4, 13).requires_grad_(False)

    with pytest.raises(plait.InputError, match="now frozen"):
        engine.step(regression_batch(7))
    assert (engine.steps, os.listdir()) == (1, [])
    assert_same_weights(engine.state_dict(), trained, tolerance=0)


def test_an_engine_that_cannot_start_again_says_where_its_state_is(monkeypatch):
    model = Regressor()
    engine = regress(model)
    engine.step(regression_batch(5))
    trained = engine.state_dict()
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        before_each(patch, "__init__", lambda: bytes(1 << 60))
        engine.step(regression_batch(7))

    (state,) = os.listdir()
    for call in (engine.state_dict, lambda: engine.save("saved")):
        with pytest.raises(RuntimeError, match=state):
            call()
    other = regress(model)
    assert other.resume(state) == 1
    assert_same_weights(other.state_dict(), trained, tolerance=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_and_lets_go_of_the_engine():
    engine = regress(Regressor())
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            engine.state_dict()
        except plait.InputError:
            del engine._trainers
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    engine.step(regression_batch(5))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_another_default_type_changes_nothing(dtype):
    model, batches = Regressor(), [regression_batch(rows) for rows in (5, 7)]
    torch.set_default_dtype(dtype)
    try:
        engine = plait.parallelize(
            model, batches[0], loss=squared_error, optimizer=plait.SGD(0.1), **HERE
        )
        actual = [(engine.step(batch), engine.grad_norm) for batch in batches]
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)
    expected = plain_steps(model, batches, torch.optim.SGD(model.parameters(), 0.1), squared_error)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)


def test_an_optimizers_other_settings_stay_when_the_batch_grows():
    model, optimizer, batch = Regressor(), plait.SGD(0.1), regression_batch(7)
    engine = regress(model, optimizer)
    optimizer.clip = 1e-3
    with pytest.warns(UserWarning, match="only the optimizer's lr"):
        engine.step(batch)
    plain_steps(model, [batch], torch.optim.SGD(model.parameters(), 0.1), squared_error)
    assert_same_weights(engine.state_dict(), model.state_dict())


@pytest.mark.parametrize("checkpoint", ["saved", "saved/step-0"])
def test_resuming_with_other_frozen_weights_warns(checkpoint):
    model, other = Regressor(), Regressor()
    for each in (model, other):
        each.first.requires_grad_(False)
    regress(model).save("saved")

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*had other values")
        regress(model.bfloat16()).resume(checkpoint)
    with pytest.warns(UserWarning, match=r"'first\.bias' had other values"):
        regress(other).resume(checkpoint)


def test_resuming_with_another_seed_warns():
    regress(Regressor(), seed=np.int64(42)).save("saved")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*was saved with seed")
        regress(Regressor(), seed=None).resume("saved")
    with pytest.warns(UserWarning, match="saved with seed=42, and this engine has 7"):
        regress(Regressor(), seed=7).resume("saved")


def test_a_second_save_of_a_step_keeps_the_users_files_and_no_old_moments():
    regress(Regressor(), plait.AdamW()).save("saved")
    step = Path("saved/step-0")
    (step / "loader.pt").write_text("mine")
    regress(Regressor()).save("saved")
    assert (step / "loader.pt").read_text() == "mine"
    assert [path.name for path in step.glob("*.safetensors")] == ["weight.safetensors"]


def test_saving_a_model_spares_other_weights_and_a_linked_config():
    out, base = Path("out"), Path("base.json").absolute()
    out.mkdir()
    base.write_text("{}")
    (out / "config.json").symlink_to(base)
    for name in ("model-best-of-run1", "model-00001-of-00002", "model"):
        (out / f"{name}.safetensors").touch(0o600)

    plait.parallelize(tiny_language_model(), text_batch(2, 5), **HERE).save_pretrained(out)
    assert base.read_text() == "{}" != (out / "config.json").read_text()
    modes = {path.stem: path.stat().st_mode & 0o777 for path in out.glob("*.safetensors")}
    assert modes == {"model-best-of-run1": 0o600, "model": 0o600}
