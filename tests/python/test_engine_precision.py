"""What stays in fp32 in mixed precision, beside PyTorch's autocast."""

import copy
import json
import math
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import plait
from own_loops import HERE, Regressor, regress, regression_batch, squared_error

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")


def assert_as_under_autocast(model, loss, batch, precision="bf16", **layout):
    settings = HERE | {"precision": precision, "optimizer": plait.SGD(0)} | layout
    engine = plait.parallelize(model, batch, loss=loss, **settings)
    model = copy.deepcopy(model)
    with torch.autocast("cpu", {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]):
        expected = loss(model, batch)
    expected.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), math.inf)

    assert engine.step(batch) == pytest.approx(expected.item(), rel=0.01)
    assert engine.grad_norm == pytest.approx(norm.item(), rel=0.02)


class Waves(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequencies = nn.Parameter(100 * torch.randn(4), requires_grad=False)
        self.phases = nn.Parameter(torch.randn(4))
        self.last = nn.Linear(4, 3)

    def forward(self, x):
        return self.last(3 * (x * self.frequencies + self.phases).sin())


def test_weights_are_not_rounded_on_their_way_into_a_sine():
    assert_as_under_autocast(Waves(), squared_error, regression_batch(5))


@pytest.mark.parametrize("layout", [{}, {"dp": 2, "zero": 3}, {"tp": 2, "pp": 2}], ids=str)
def test_a_penalty_sees_weights_whole_that_layers_read_rounded(layout):
    def loss(model, ids):
        drift = sum((x - y).abs().sum() for x, y in zip(model.parameters(), start, strict=True))
        return functional.cross_entropy(model(ids).flatten(0, 1), ids.flatten()) + 10 * drift

    layers = [nn.Embedding(9, 4), Regressor(), nn.LayerNorm(3), nn.Linear(3, 9)]
    model = nn.Sequential(*layers)
    start = [x.detach().clone() for x in model.parameters()]
    assert_as_under_autocast(model, loss, torch.randint(9, (4, 5)), **layout)


def test_a_tanh_is_not_rounded_on_its_way_into_a_logarithm():
    def loss(model, x):
        return -(1 - model(x).float().tanh().square() + 1e-6).log().mean()

    assert_as_under_autocast(nn.Linear(8, 8), loss, 3 * torch.randn(32, 8))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("masks_bias", [False, True])
def test_a_query_that_sees_no_key_survives_a_learned_bias(precision, masks_bias):
    def loss(model, batch):
        ids, real = batch
        x, bias = model["words"](ids), model["bias"](ids).mT.expand(-1, ids.shape[1], -1)
        mask = (1 - real[:, None] * real[..., None]) * torch.finfo(torch.float32).min
        scores = x @ x.mT + (bias + mask) if masks_bias else (x @ x.mT + mask) + bias
        return ((scores.softmax(-1) @ x).square().mean(-1) * real).mean() / 8

    model = nn.ModuleDict({"words": nn.Embedding(9, 4), "bias": nn.Embedding(9, 1)})
    real = (torch.arange(5) < torch.tensor([[5], [3], [4]])).long()
    assert_as_under_autocast(model, loss, (torch.randint(9, (3, 5)), real), precision)


@pytest.mark.parametrize(("precision", "offset"), [("bf16", 2021), ("fp16", 70_000)])
def test_batch_norm_takes_raw_features_whole(precision, offset):
    x, y = regression_batch(5)
    model = nn.Sequential(nn.BatchNorm1d(4), Regressor())
    assert_as_under_autocast(model, squared_error, (3 * x + offset, y), precision)


class Gain(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * self.gain


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.LayerNorm])
def test_a_gain_before_a_norm_leaves_raw_features_whole(norm):
    x, y = regression_batch(5)
    model = nn.Sequential(Gain(4), norm(4), Regressor())
    assert_as_under_autocast(model, squared_error, (3 * x + 2021, y))


def test_a_sum_with_raw_features_is_not_rounded():
    def loss(model, batch):
        x, level = batch
        return functional.mse_loss(model[0](x) + model[1](level), level)

    x, y = regression_batch(5)
    assert_as_under_autocast(nn.Sequential(Regressor(), Gain(3)), loss, (x, y + 1000))


def test_the_gradient_of_a_weight_that_is_read_in_both_types_is_not_rounded():
    def loss(model, batch):
        return model(batch[0]).mul(batch[1]).sum() + 0 * model.weight.sum()

    model, batch = nn.Linear(4, 3, bias=False), regression_batch(6)
    nn.init.zeros_(model.weight)
    settings = HERE | {"precision": "bf16", "optimizer": plait.SGD(1), "dp": 2}
    engine = plait.parallelize(model, batch, loss=loss, **settings)
    engine.step(batch)
    x, y = (part.bfloat16().float() for part in batch)
    torch.testing.assert_close(engine.state_dict()["weight"], -y.T @ x)


@pytest.mark.parametrize("factor", [1e-9, 1e6])
def test_a_large_or_tiny_factor_leaves_fp16(factor):
    def loss(model, batch):
        return (model(batch[0]).float() * factor).abs().mean() / factor

    assert_as_under_autocast(Regressor(), loss, regression_batch(5), "fp16")


class Doubling(nn.Linear):
    """An op reads its weight in fp32, but only in one mode."""

    in_training = True

    def forward(self, x):
        doubles = self.training == self.in_training
        return functional.linear(x, 2 * self.weight if doubles else self.weight)


@pytest.mark.parametrize("in_training", [False, True])
def test_evaluation_takes_weights_in_the_type_that_training_has(in_training):
    model, batch = Doubling(4, 3), regression_batch(5)
    model.in_training = in_training
    loss = regress(model, precision="bf16").evaluate(batch)
    assert loss == pytest.approx(squared_error(model.eval(), batch).item(), rel=0.02)


def test_a_loss_that_is_nan_leaves_the_loss_scale_alone():
    engine, (x, y) = regress(Regressor(), precision="fp16"), regression_batch(5)
    for _ in range(20):
        with pytest.warns(UserWarning, match="no update"):
            engine.step(x * math.nan, y)
    engine.save("saved")
    assert json.loads(Path("saved/step-20/manifest.json").read_text())["loss_scale"] == 2**16
