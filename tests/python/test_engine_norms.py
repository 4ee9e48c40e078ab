"""Batch norms that are frozen, idle or otherwise unusual."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import plait
from own_loops import HERE, Regressor, regress, regression_batch, squared_error

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")


def with_norm(norm):
    return nn.Sequential(Regressor(), norm)


class AlwaysTraining(nn.BatchNorm1d):
    def forward(self, x):
        return functional.batch_norm(x, self.running_mean, self.running_var, training=True)


def test_evaluation_refuses_statistics_that_it_would_mistake():
    untracked = nn.BatchNorm1d(3)
    untracked.track_running_stats = False
    for norm, said in [
        (untracked, "running_mean', which training does not"),
        (AlwaysTraining(3), "still takes the batch's statistics"),
        (AlwaysTraining(3).eval(), "still takes the batch's statistics"),
    ]:
        with pytest.raises(plait.InputError, match=said):
            regress(with_norm(norm)).evaluate(regression_batch(5))


def test_a_norm_without_weights_that_runs_twice_is_evaluated():
    def loss(model, batch):
        return functional.mse_loss(model(batch[0]), model(batch[0].square()))

    model, batch = with_norm(nn.BatchNorm1d(3, affine=False)), regression_batch(5)
    engine = plait.parallelize(model, batch, loss=loss, **HERE)
    engine.step(batch)
    model.load_state_dict(engine.state_dict())
    assert engine.evaluate(batch) == pytest.approx(loss(model.eval(), batch).item(), rel=1e-4)


def test_a_batch_without_labels_has_no_loss():
    def loss(model, batch):
        return functional.cross_entropy(model(batch[0]), batch[1])

    model, batch = with_norm(nn.BatchNorm1d(3)), (torch.randn(4, 4), torch.tensor([0, 2, -100, 1]))
    engine = plait.parallelize(model, batch, loss=loss, dp=2, sync_batch_norm=True, **HERE)
    assert engine.step(batch) == pytest.approx(loss(model, batch).item(), rel=1e-4)
    assert (engine.step(batch[0], torch.full([4], -100)), engine.grad_norm) == (0, 0)


def test_a_norm_that_the_loss_ignores_brings_a_warning():
    def loss(model, batch):
        model["idle"](batch[0])
        return squared_error(model["main"], batch)

    model = nn.ModuleDict({"main": Regressor(), "idle": nn.BatchNorm1d(4)})
    with pytest.warns(UserWarning, match=r"idle\.running_mean, so that norm does not run"):
        plait.parallelize(model, regression_batch(5), loss=loss, **HERE)


def test_a_frozen_norm_resumes_only_as_it_was():
    model = with_norm(nn.BatchNorm1d(3).eval())
    regress(model).save("saved")

    other = copy.deepcopy(model)
    other[1].running_mean += 2
    with pytest.warns(UserWarning, match="running_mean' had other values"):
        regress(other).resume("saved")
    with pytest.raises(plait.InputError, match=r"lacks '1\.running_mean', .* did not train"):
        regress(model.train()).resume("saved")
