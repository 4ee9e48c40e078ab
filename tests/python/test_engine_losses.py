"""Losses of your own under `plait.parallelize`: several at once, and what they may contain."""

import random
import warnings

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

import plait
from own_loops import (
    HERE,
    Regressor,
    assert_same_weights,
    assert_trains_alike,
    gan_example,
    plain_gan_steps,
    regress,
    regression_batch,
    squared_error,
)

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")


def target_changed_in_place(model, batch):
    with torch.no_grad():
        target = model(batch[1]).relu_()
    return functional.mse_loss(model(batch[0]), target)


def target_beside_a_penalty(model, batch):
    with torch.no_grad():
        target = model(batch[1]).tanh()
    target = target + model(batch[1]).detach()
    x = batch[0].detach().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).tanh().sum(), x, create_graph=True)
    return functional.mse_loss(model(x), target) + slope.square().mean()


@pytest.mark.parametrize("loss", [target_changed_in_place, target_beside_a_penalty])
def test_no_grad_holds_for_a_weight_that_is_too_large_for_the_import_s_check(loss):
    model, batch = nn.Linear(1100, 1000, bias=False), tuple(torch.randn(2, 4, 1100))
    engine = plait.parallelize(model, batch, loss=loss, **HERE)
    engine.step(batch)
    loss(model, batch).backward()
    assert engine.grad_norm == pytest.approx(model.weight.grad.norm().item(), rel=1e-4)


def test_the_gan_example_matches_a_plain_loop_across_a_resume(tmp_path):
    example = gan_example()
    gan = example.Gan()
    batches = [example.draw_batch(7) for _ in range(18)]
    engine = plait.parallelize(gan, batches[0], losses=example.losses_of(gan), dp=2, **HERE)

    actual = [engine.step(batch) for batch in batches[:15]]
    engine.save(tmp_path)
    engine.step(batches[0])
    assert engine.resume(tmp_path) == 15
    actual += [engine.step(batch) for batch in batches[15:]]

    assert [step for step, losses in enumerate(actual) if "penalty" in losses] == [0, 16]
    torch.testing.assert_close(actual, plain_gan_steps(gan, batches), rtol=1e-3, atol=0)
    engine.save_pretrained("out")
    for weights in (engine.state_dict(), safetensors.torch.load_file("out/model.safetensors")):
        assert_same_weights(weights, gan.state_dict(), tolerance=1e-4)


def gradient_penalty(model, x):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean()


@pytest.mark.parametrize(
    "layer",
    [nn.LayerNorm(8), nn.InstanceNorm1d(4, affine=True), nn.BatchNorm1d(4), nn.LogSigmoid()],
    ids=lambda layer: type(layer).__name__,
)
def test_a_gradient_penalty_passes_through_layers_that_save_results(layer):
    model = nn.Sequential(nn.Linear(8, 8), layer, nn.Tanh(), nn.Linear(8, 1))
    batches = [torch.randn(rows, 4, 8) for rows in (6, 4)]
    assert_trains_alike(model, batches, gradient_penalty, dp=2)


def test_a_gradient_penalty_through_running_statistics_is_refused():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())
    with pytest.raises(plait.InputError, match=r"changes 1\.running_mean"):
        plait.parallelize(model, torch.randn(6, 8), loss=gradient_penalty, **HERE)


def test_what_a_later_loss_refuses_reaches_no_earlier_one(tmp_path):
    model, x, labels = nn.Linear(4, 3), torch.randn(3, 4), torch.arange(3)
    later = plait.SGD(0.1)
    losses = {
        "size": plait.Loss(lambda m, b: m(b[0]).square().mean()),
        "class": plait.Loss(lambda m, b: functional.cross_entropy(m(b[0]), b[1]), optimizer=later),
    }
    engine = plait.parallelize(model, (x, labels), losses=losses, **HERE)

    with pytest.raises(plait.InputError, match="must be from 0 to 2"):
        engine.step(x, labels + 1)
    later.lr = -1
    with pytest.raises(plait.InputError, match="learning rate"):
        engine.step(x, labels)
    assert_same_weights(engine.state_dict(), model.state_dict(), tolerance=0)
    engine.save(tmp_path)
    assert engine.resume(tmp_path) == 0


@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_on_a_weights_gradient_is_refused(register):
    model = Regressor()
    getattr(model.last.weight, register)(lambda _: None)
    with pytest.raises(plait.InputError, match=r"last\.weight has a hook"):
        regress(model)


def test_a_loss_that_mixes_rows_is_refused_unequal_shares_of_them():
    def contrastive(model, x):
        return (model(x) @ model(x).T).logsumexp(1).mean()

    options = HERE | {"loss": contrastive, "dp": 2, "replica_rows": [3, 1]}
    with pytest.raises(plait.InputError, match=r"replica_rows=\[1, 1\]"):
        plait.parallelize(Regressor(), torch.randn(4, 4), **options)


def test_each_loss_draws_noise_of_its_own_even_if_it_reads_no_input():
    model = nn.ParameterDict({name: torch.zeros(2000) for name in "ab"})

    def noise_into(name):
        def loss(model, x):
            return (model[name] * torch.randn(x.shape[0], 2000)).sum()

        return plait.Loss(loss, [model[name]], plait.SGD(1))

    losses = {name: noise_into(name) for name in model}
    engine = plait.parallelize(model, torch.zeros(9, 2), losses=losses, **HERE)
    engine.step(torch.zeros(4, 2))
    sums = torch.stack(list(engine.state_dict().values()))  # of four rows' draws
    torch.testing.assert_close(sums.cov(), 4 * torch.eye(2), rtol=0, atol=0.5)


def test_a_draw_from_pythons_generator_brings_a_warning():
    def loss(model, batch):
        return squared_error(model, batch) * (random.random() < 2)

    with pytest.warns(UserWarning, match="draws random numbers from Python"):
        plait.parallelize(Regressor(), regression_batch(5), loss=loss, **HERE)
    with warnings.catch_warnings(action="error", category=UserWarning):
        plait.parallelize(Regressor(), regression_batch(5), loss=squared_error, **HERE)


def test_a_parameter_outside_the_model_must_be_frozen():
    head = nn.Linear(3, 3)

    def loss(model, batch):
        return squared_error(lambda x: head(model(x)), batch)

    model, batch = Regressor(), regression_batch(5)
    with pytest.raises(plait.InputError, match="that is not the model's; to train it"):
        plait.parallelize(model, batch, loss=loss, **HERE)
    head.requires_grad_(False)
    engine = plait.parallelize(model, batch, loss=loss, **HERE)
    assert engine.step(batch) == pytest.approx(loss(model, batch).item(), rel=1e-5)


def test_a_model_may_return_its_loss_after_its_logits():
    class Both(Regressor):
        def forward(self, x, y):
            scores = super().forward(x)
            return scores, functional.mse_loss(scores, y)

    model, batch = Both(), regression_batch(5)
    engine = plait.parallelize(model, batch, **HERE)
    assert engine.step(batch) == pytest.approx(model(*batch)[1].item(), rel=1e-5)


def capped_attention(x):
    x = x.view(-1, 1, 2, 8)
    return (x @ x.mT).clamp(max=30).softmax(-1) @ x


GUARDED = {
    "relu": lambda x: (x.relu() + 1e-6) * (x.relu() + 1e-6).log(),
    "tanh": lambda x: x.tanh().clamp(-1 + 1e-5, 1 - 1e-5).atanh(),
    "norm": lambda x: (x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).clamp(-3.5, 3.5),
    "attention": capped_attention,
}


@pytest.mark.parametrize("layer", GUARDED)
def test_a_guard_is_not_fused_away_with_its_layer(layer):
    def loss(model, x):
        return GUARDED[layer](model(x)).mean()

    model = nn.Linear(4, 16)
    with torch.no_grad():
        model.bias[0] = 40
    assert_trains_alike(model, [torch.randn(5, 4)], loss)


def test_float64_brings_a_warning():
    with pytest.warns(UserWarning, match="computes in float64"):
        plait.parallelize(
            nn.Linear(4, 3), torch.randn(5, 4), loss=lambda m, x: m(x).double().sum(), **HERE
        )


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no torch.jit.script")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused():
    model = nn.Sequential(nn.Linear(4, 3), torch.jit.script(nn.Tanh()))
    with pytest.raises(plait.InputError, match="module 1: it is TorchScript"):
        regress(model)


def test_a_lazy_model_must_have_been_called():
    with pytest.raises(plait.InputError, match="call it once first"):
        regress(nn.LazyLinear(3))
