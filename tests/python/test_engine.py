"""`plait.parallelize` with ranks as threads, against plain PyTorch loops."""

import warnings

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.nn import functional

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

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")


def test_a_transformers_model_trains_split_and_opens_with_from_pretrained(tmp_path):
    model = tiny_language_model()
    batches = [text_batch(5, 12), text_batch(3, 7), text_batch(1, 12)]
    optimizer = plait.SGD(0.5, clip=0.7)
    engine = plait.parallelize(model, batches[0], optimizer=optimizer, tp=2, pp=2, **HERE)
    assert (engine.layout["tp"], engine.layout["pp"]) == (2, 2)

    actual = [(engine.step(**batch), engine.grad_norm) for batch in batches]
    expected = plain_steps(model, batches, torch.optim.SGD(model.parameters(), 0.5), clip=0.7)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    assert_same_weights(engine.state_dict(), model.state_dict())

    (tmp_path / "tokenizer.json").write_text("mine")
    engine.save_pretrained(tmp_path)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_same_weights(saved.state_dict(), model.state_dict())
    assert (tmp_path / "tokenizer.json").read_text() == "mine"

    with pytest.raises(plait.InputError, match="9999"):
        engine.step(batches[0] | {"input_ids": torch.full([5, 12], 9999)})


def test_offloading_to_the_disk_works_in_an_empty_folder():
    model, batch = nn.Linear(4, 1), (torch.randn(5, 4), torch.randn(5, 1))
    settings = {"loss": squared_error, "optimizer": plait.SGD(0.1), "offload": "nvme"}
    engine = plait.parallelize(model, batch, **settings, **HERE)
    actual = [(engine.step(*batch), engine.grad_norm) for _ in range(2)]
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    expected = plain_steps(model, [batch] * 2, optimizer, squared_error)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("length", [1, 2])
def test_a_very_short_example_does_not_fix_the_length(length):
    def loss(model, ids):
        return model(ids).square().mean()

    model, longer = nn.Embedding(9, 8), torch.randint(9, (4, 5))
    engine = plait.parallelize(model, longer[:, :length], loss=loss, **HERE)
    assert engine.step(longer) == pytest.approx(loss(model, longer).item(), rel=1e-5)


def test_inputs_may_have_axes_of_size_one_and_axes_that_the_model_cuts_up():
    layers = [nn.Unflatten(2, (3, 4)), nn.Conv2d(1, 2, 2), nn.Flatten(), nn.Linear(12, 1)]
    model = nn.Sequential(*layers)
    batches = [(torch.randn(rows, 1, 12), torch.randn(rows, 1)) for rows in (5, 1)]
    engine = plait.parallelize(
        model, batches[0], loss=squared_error, optimizer=plait.SGD(0.1), dp=2, **HERE
    )

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    actual = [(engine.step(*batch), engine.grad_norm) for batch in batches]
    expected = plain_steps(model, batches, optimizer, squared_error)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)


class Siamese(nn.Module):
    """Runs each batch norm twice: one that is converted, and one over tokens without weights."""

    def __init__(self):
        super().__init__()
        converted = nn.SyncBatchNorm(5, momentum=0.9)
        self.first = nn.Sequential(nn.Linear(4, 5, bias=False), converted, nn.Linear(5, 6))
        self.tokens = nn.BatchNorm1d(2, affine=False)
        self.last = nn.Linear(6, 2)

    def forward(self, x):
        views = [self.tokens(self.first(view).tanh().reshape(-1, 2)) for view in (x, x.square())]
        return self.last((views[0] * views[1]).reshape(-1, 6))


def test_batch_norms_that_run_twice_keep_pytorchs_statistics():
    model = Siamese()
    batches = [(torch.randn(rows, 4), torch.randn(rows, 2)) for rows in (7, 6)]
    settings = HERE | {"loss": squared_error, "optimizer": plait.SGD(0.1), "dp": 2}
    engine = plait.parallelize(model, batches[0], **settings)

    actual = [(engine.step(*batch), engine.grad_norm) for batch in batches]
    expected = plain_steps(model, batches, torch.optim.SGD(model.parameters(), 0.1), squared_error)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    statistics = [
        {name: x for name, x in state.items() if "running" in name}
        for state in (engine.state_dict(), model.state_dict())
    ]
    torch.testing.assert_close(*statistics, rtol=1e-4, atol=1e-6)

    with pytest.raises(plait.InputError, match="one value"):
        plait.parallelize(model, batches[0], micro_batch=1, sync_batch_norm=False, **settings)


@pytest.mark.parametrize(
    "measure",
    [
        lambda scores, labels: functional.cross_entropy(scores, labels, label_smoothing=0.1),
        lambda scores, labels: functional.nll_loss(scores, labels, ignore_index=0),
        lambda scores, labels: scores.gather(1, labels[:, None]).mean(),
    ],
    ids=["smoothed", "nll", "gather"],
)
def test_a_label_out_of_range_is_refused_and_the_engine_goes_on(measure):
    model, x, labels = nn.Linear(4, 3), torch.randn(3, 4), torch.arange(3)
    engine = plait.parallelize(
        model, (x, labels), loss=lambda model, batch: measure(model(batch[0]), batch[1]), **HERE
    )

    with pytest.raises(plait.InputError, match="is 3, but must be from 0 to 2"):
        engine.step(x, labels + 1)
    assert engine.step(x, labels) == pytest.approx(measure(model(x), labels).item(), rel=1e-5)


def test_adamw_with_a_schedule_resumes_in_another_layout(tmp_path):
    model = Regressor()
    model.first.bias.requires_grad_(False)

    # Not aligned, as `from_pretrained` may map a weight.
    stored = bytearray(1) + model.last.bias.detach().numpy().tobytes()
    model.last.bias.data = torch.frombuffer(stored, dtype=torch.float32, offset=1)
    batches = [regression_batch(rows) for rows in (5, 4, 5, 2)]
    adam = plait.AdamW(lambda step: 0.01 / (1 + step), betas=(0.8, 0.9), weight_decay=0.1)

    first = regress(model, adam, dp=2, zero=3)
    losses = [first.step(*batch) for batch in batches[:2]]
    first.save(tmp_path / "checkpoints")
    second = regress(model, adam, devices=3)
    assert second.resume(tmp_path / "checkpoints") == 2
    losses += [second.step(batch) for batch in batches[2:]]

    model.last.bias.data = model.last.bias.data.clone()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == n], "weight_decay": 0.1 * (n - 1)}
        for n in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.8, 0.9))
    expected = plain_steps(model, batches, optimizer, squared_error, rate=adam.lr)
    assert losses == pytest.approx([loss for loss, _ in expected], rel=1e-4)
    second.save_pretrained("out")
    assert_same_weights(safetensors.torch.load_file("out/model.safetensors"), model.state_dict())


class Bag(nn.Module):
    """It returns its own loss, and takes a nested batch."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 6)
        self.head = nn.Linear(6, 11)

    def forward(self, text, scale, shift=0.0):
        logits = self.head(self.words(text["ids"]).tanh() * scale + shift)
        return functional.cross_entropy(logits.flatten(0, 1), text["next"].flatten())


def test_a_nested_batch_may_outgrow_the_example(tmp_path):
    def batch(rows, length):
        text = {name: torch.randint(11, [rows, length]) for name in ("ids", "next")}
        return {"text": text, "scale": torch.rand([]), "shift": 0.5}

    model = Bag()
    batches = [batch(3, 4), batch(5, 9), batch(2, 3)]
    engine = plait.parallelize(model, batches[0], optimizer=plait.AdamW(0.01), dp=2, **HERE)
    losses = [engine.step(batch) for batch in batches]

    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0)
    expected = plain_steps(model, batches, optimizer, lambda model, batch: model(**batch))
    assert losses == pytest.approx([loss for loss, _ in expected], rel=1e-4)
    assert_same_weights(engine.state_dict(), model.state_dict())
    assert not list(tmp_path.iterdir())

    with pytest.raises(plait.InputError, match=r"'shift' is 1\.0"):
        engine.step(batches[0] | {"shift": 1.0})


def test_a_larger_batch_is_traced_in_the_modes_that_the_model_had_at_first():
    model = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3))
    engine = regress(model)
    batches = [regression_batch(5), regression_batch(9)]
    losses = [engine.step(batches[0])]

    model.eval().requires_grad_(False)
    model.register_buffer("cache", torch.ones(1), persistent=False)
    losses.append(engine.step(batches[1]))
    assert not (model[1].training or model[0].weight.requires_grad)

    model.train().requires_grad_(True)
    expected = plain_steps(model, batches, torch.optim.SGD(model.parameters(), 0.1), squared_error)
    assert losses == pytest.approx([loss for loss, _ in expected], rel=1e-4)


def test_a_larger_batch_whose_state_cannot_be_saved_leaves_the_engine_as_it_was(
    tmp_path, monkeypatch
):
    model = Regressor()
    engine = regress(model)
    save = engine._trainers.save

    def fill_the_disk(folder):
        save(folder)
        raise OSError("No space left on device")

    batches = [regression_batch(5), regression_batch(9)]
    losses = [engine.step(batches[0])]
    with monkeypatch.context() as patch:
        patch.setattr(engine._trainers, "save", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            engine.step(batches[1])
    assert not list(tmp_path.iterdir())

    losses.append(engine.step(batches[1]))
    expected = plain_steps(model, batches, torch.optim.SGD(model.parameters(), 0.1), squared_error)
    assert losses == pytest.approx([loss for loss, _ in expected], rel=1e-4)


def test_dropout_is_refused_for_a_model_in_eval_mode():
    with pytest.raises(plait.InputError, match=r"model\.train\(\)"):
        regress(nn.Sequential(Regressor(), nn.Dropout()).eval(), dropout=0.1)


def test_bad_input_is_refused_and_changes_nothing(tmp_path):
    model = Regressor()
    engine = regress(model, batch=5)
    x, y = regression_batch(5)
    for batch, message in [
        ((x,), "the example had 0, 1"),
        ((x[:, :2], y), r"'0' is \[5, 2\]"),
        ((x, y[:3]), r"should be \[5, 3\]"),
        ((x[:0], y[:0]), "not to 0"),
        ((x.long(), y), "int64"),
        (regression_batch(6), "more than 'batch'"),
    ]:
        with pytest.raises(plait.InputError, match=message):
            engine.step(batch)
    with pytest.raises(plait.InputError, match="no checkpoint"):
        engine.resume(tmp_path)
    with pytest.warns(UserWarning, match="not finite"):
        engine.step(x * torch.nan, y)

    assert_same_weights(engine.state_dict(), model.state_dict(), tolerance=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert engine.step(x, y) == pytest.approx(squared_error(model, (x, y)).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zeros": 1}, "did you mean 'zero'"),
        ({"lr": 0.1}, "the optimizer's"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, r"use plait\.AdamW"),
        ({"losses": {"own": plait.Loss(squared_error, Regressor())}}, "not the model's"),
        ({"loss": squared_error, "zero": 4}, "zero"),
        ({"loss": squared_error, "devices": 3, "tp": 2}, "tp 2"),
        ({"loss": squared_error, "devices": 2, "cluster": "4xH100"}, "4xH100 has 4"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(plait.InputError, match=message):
        plait.parallelize(Regressor(), regression_batch(5), **HERE | options)


def test_a_plan_needs_no_devices_and_its_settings_can_be_used():
    with torch.device("meta"):
        model = Regressor()
    plans = plait.plan(model, regression_batch(64), loss=squared_error, cluster="2x4xH100")
    assert "H100" in str(plans)
    assert plans[0].fits
    assert len(plans[0].peak_bytes) == 8
    assert [plan.step_seconds for plan in plans] == sorted(plan.step_seconds for plan in plans)

    small = Regressor()
    best = plait.plan(small, regression_batch(5), loss=squared_error, dp=2, **HERE)[0]
    assert regress(small, **best.settings).layout.items() >= best.settings.items()
