"""`engine.evaluate`, against the model itself in eval mode."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import plait
from own_loops import (
    HERE,
    Regressor,
    assert_same_weights,
    gan_example,
    plain_gan_steps,
    plain_steps,
    regress,
    regression_batch,
    squared_error,
    text_batch,
)

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")


def plain_loss(model, engine, batch, loss_of=None):
    model = copy.deepcopy(model).eval()
    model.load_state_dict(engine.state_dict())
    loss = loss_of(model, batch) if loss_of else model(**batch).loss
    return pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize(
    "layout",
    [
        {"dp": 3, "zero": 3, "micro_batch": 1},
        {"tp": 2, "pp": 2, "schedule": "zero-bubble", "lazy": True},
        {"tile": 2, "offload": "nvme", "offload_depth": "activations", "recompute": "full"},
    ],
    ids=str,
)
def test_it_drops_nothing_takes_any_rows_and_leaves_training_as_it_was(layout):
    sizes = {"n_embd": 24, "n_head": 3, "n_layer": 2, "n_positions": 16, "vocab_size": 67}
    config = transformers.GPT2Config(resid_pdrop=0.5, initializer_range=0.3, **sizes)
    model = transformers.GPT2LMHeadModel(config)
    batch = text_batch(4, 12)
    evaluated, undisturbed = (
        plait.parallelize(model, batch, optimizer=plait.AdamW(0.01), batch=4, **layout, **HERE)
        for _ in range(2)
    )

    for held_out in (text_batch(9, 7), text_batch(1, 12)):
        assert evaluated.evaluate(**held_out) == plain_loss(model, evaluated, held_out)
        assert evaluated.step(batch) == undisturbed.step(batch)
    assert_same_weights(evaluated.state_dict(), undisturbed.state_dict(), tolerance=0)
    assert evaluated.steps == 2
    assert all(module.training for module in model.modules())


def test_a_longer_batch_makes_room_as_in_a_step():
    def loss(model, ids):
        return model(ids).square().mean()

    model = nn.Sequential(nn.Embedding(9, 8), nn.Dropout(0.5))
    engine = plait.parallelize(model, torch.randint(9, (4, 5)), loss=loss, **HERE)
    for ids in (torch.randint(9, (4, 5)), torch.randint(9, (6, 11))):
        engine.step(ids[:4, :5])
        with torch.inference_mode():
            actual = engine.evaluate(ids.clone())
        assert actual == plain_loss(model, engine, ids, loss)


class NormWithDropout(nn.BatchNorm2d):
    def forward(self, x):
        return functional.dropout(super().forward(x), 0.5, self.training)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, NormWithDropout])
@pytest.mark.parametrize("layout", [{"dp": 2, "zero": 3}, {"offload": "cpu"}], ids=str)
def test_batch_norm_reads_its_running_statistics_and_keeps_them(norm, layout):
    def loss(model, batch):
        return functional.cross_entropy(model(batch[0]), batch[1])

    def images(rows):
        return 3 * torch.randn(rows, 2, 4, 4) + 1, torch.randint(3, [rows])

    layers = [nn.Conv2d(2, 5, 3), norm(5), nn.ReLU(), nn.Dropout2d(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(20, 3))
    engine = plait.parallelize(model, images(6), loss=loss, **layout, **HERE)
    engine.step(images(6))

    before = engine.state_dict()
    for batch in (images(7), images(1)):
        assert engine.evaluate(batch) == plain_loss(model, engine, batch, loss)
    assert_same_weights(engine.state_dict(), before, tolerance=0)


class Moody(nn.Module):
    """Training reads a weight and a constant more, both before those that evaluation reads."""

    def __init__(self):
        super().__init__()
        self.extra = nn.Linear(4, 4)
        self.body = Regressor()

    def forward(self, x):
        if self.training:
            x = self.extra(x) * torch.tensor([1.0, 2, 3, 4]) + torch.randn_like(x)
        return self.body(x * torch.tensor([4.0, 3, 2, 1]))


def test_it_takes_the_branches_of_eval_mode_whatever_mode_the_model_is_left_in():
    model, batch = Moody(), regression_batch(5)
    engine = regress(model, tp=2)
    engine.step(batch)
    model.eval()
    assert engine.evaluate(batch) == plain_loss(model, engine, batch, squared_error)
    assert not any(module.training for module in model.modules())


class Deeper(nn.Module):
    """Its second layer runs only in training."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(5))

    def forward(self, x):
        for index, layer in enumerate(self.layers):
            x = layer(x).tanh() if self.training or index != 1 else x
        return x[:, :3]


@pytest.mark.parametrize("stage_layers", [[1, 3], [2, 2], [2, 1, 1]], ids=str)
def test_a_pipeline_is_cut_where_the_weights_are(stage_layers):
    model, batch = Deeper(), regression_batch(5)
    engine = regress(model, pp=len(stage_layers), stage_layers=stage_layers)
    assert engine.evaluate(batch) == plain_loss(model, engine, batch, squared_error)


def test_noise_that_stays_in_eval_mode_is_new_for_each_batch_and_the_same_after_a_resume():
    def loss(model, batch):
        return functional.dropout(model(batch[0]), 0.5, training=True).square().mean()

    model, batch = Regressor(), regression_batch(400)
    engine = plait.parallelize(model, regression_batch(50), loss=loss, **HERE)
    engine.save("checkpoints")
    losses = [engine.evaluate(batch) for _ in range(2)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(2 * model(batch[0]).square().mean().item(), rel=0.25)

    engine.resume("checkpoints")
    assert engine.evaluate(batch) == losses[0]


def test_a_loss_that_mixes_rows_sees_them_all_together():
    def contrast(model, batch):
        x, y = batch
        return functional.cross_entropy(model(x) @ y.T, torch.arange(len(x)))

    model, batch = Regressor(), regression_batch(10)
    engine = plait.parallelize(model, batch, loss=contrast, dp=2, **HERE)
    assert engine.evaluate(batch) == plain_loss(model, engine, batch, contrast)

    layout = engine.layout
    with pytest.raises(plait.InputError, match="start it with batch=12"):
        engine.evaluate(regression_batch(12))
    assert engine.layout == layout


def test_rows_that_mix_only_in_training_are_taken_in_turns():
    def mixup(model, batch):
        x, y = batch
        return squared_error(model, ((x + x.roll(1, 0)) / 2 if model.training else x, y))

    model, batch = Regressor(), regression_batch(11)
    engine = plait.parallelize(model, regression_batch(4), loss=mixup, batch=4, dp=2, **HERE)
    assert engine.evaluate(batch) == plain_loss(model, engine, batch, mixup)


def test_several_losses_all_read_the_latest_weights():
    example = gan_example()
    gan = example.Gan()
    losses = example.losses_of(gan)
    batch, held_out = example.draw_batch(7), example.draw_batch(9)
    engine = plait.parallelize(gan, batch, losses=losses, **HERE)
    engine.step(batch)

    plain_gan_steps(gan, [batch])
    expected = {name: loss.function(gan, held_out).item() for name, loss in losses.items()}
    assert engine.evaluate(held_out) == pytest.approx(expected, rel=1e-4)


class Changing(Regressor):
    def __init__(self, in_eval_mode):
        super().__init__()
        self.in_eval_mode = in_eval_mode
        self.register_buffer("scale", torch.rand(4))

    def forward(self, x):
        return super().forward(x if self.training else self.in_eval_mode(self, x))


@pytest.mark.parametrize(
    ("in_eval_mode", "said"),
    [
        (lambda model, x: x * model.scale, "reads 'scale', which training does not"),
        (lambda _, x: x * torch.tensor([1.0, 2, 3, 4]), r"of the shape \[4\]', which training"),
        (lambda _, x: x - x.mean(0), "mixes rows only in eval mode"),
        (lambda _, x: x[x[:, 0] > 0], "in eval mode, cannot import"),
    ],
)
def test_what_it_cannot_evaluate_is_refused_and_training_goes_on(in_eval_mode, said):
    model, batch = Changing(in_eval_mode), regression_batch(5)
    engine = regress(model, dp=2)
    with pytest.raises(plait.InputError, match=said):
        engine.evaluate(batch)

    actual = [(engine.step(batch), engine.grad_norm)]
    expected = plain_steps(model, [batch], torch.optim.SGD(model.parameters(), 0.1), squared_error)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)


def test_inputs_that_differ_in_their_rows_beyond_a_steps_are_refused():
    with pytest.raises(plait.InputError, match=r"'1' is \[8, 3\]"):
        regress(Regressor()).evaluate(torch.randn(9, 4), torch.randn(8, 3))
