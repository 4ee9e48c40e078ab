"""Modules that users write, with losses of their own, against PyTorch."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from plait.errors import InputError
from plait.importing import Length, import_model
from plait.importing.randomness import recipe_for

ZERO_3 = {"dp": 3, "zero": 3, "micro_batches": 2}
TP_PP = {"tp": 2, "pp": 2, "micro_batches": 2}


def call(model, inputs):
    return model(**inputs)


class Convolutions(nn.Sequential):
    def __init__(self, before, after):
        super().__init__(
            nn.Conv2d(before, after, 3, padding=1),
            nn.GroupNorm(2, after),
            nn.SiLU(),
            nn.Conv2d(after, after, 3, padding=1),
        )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down1, self.down2 = Convolutions(3, 10), Convolutions(10, 14)
        self.middle = Convolutions(14, 14)
        self.widen = nn.ConvTranspose2d(14, 14, 2, stride=2)
        self.up2, self.up1 = Convolutions(28, 10), Convolutions(20, 10)
        self.out = nn.Conv2d(10, 4, 1)

    def forward(self, image, classes):
        fine = self.down1(image)
        coarse = self.down2(functional.max_pool2d(fine, 2))
        x = self.widen(self.middle(functional.avg_pool2d(coarse, 2)))
        x = functional.interpolate(
            self.up2(torch.cat([x, coarse], 1)), scale_factor=2, mode="bilinear"
        )
        return functional.cross_entropy(
            self.out(self.up1(torch.cat([x, fine], 1))), classes, ignore_index=3
        )


def test_a_u_net_with_long_skips_matches_pytorch(engine):
    torch.manual_seed(0)
    model = UNet()
    inputs = {"image": torch.randn(5, 3, 8, 12), "classes": torch.randint(4, (5, 8, 12))}
    imported = import_model(model, call, inputs)
    assert imported.fallback_ops["conv2d"] == 11

    expected = engine.pytorch(model, model(**inputs))
    engine.assert_matches(model, imported, inputs, expected, **ZERO_3)
    shares = engine.assert_matches(model, imported, inputs, expected, **TP_PP)
    assert sum(shares[name] == 0.5 for name, x in model.named_parameters() if x.ndim == 4) >= 8
    engine.assert_matches(model, imported, inputs, expected, pp=4, recompute=1, micro_batches=3)


def test_batch_norm_matches_pytorch_with_its_running_statistics(engine):
    def loss(model, inputs):
        return functional.cross_entropy(
            model(inputs["image"]), inputs["class"], torch.tensor([1, 2, 0.5])
        )

    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 10, 3), nn.BatchNorm2d(10), nn.ReLU(inplace=True), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(60, 9), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, 3))
    inputs = {"image": torch.randn(7, 2, 4, 5), "class": torch.randint(3, (7,))}
    synchronized = {"dp": 3, "tp": 2, "zero": 3, "sync_batch_norm": True}
    assert not engine.assert_imports(model, loss, inputs, {}, synchronized).mixes_rows


@pytest.mark.parametrize("kind", [functional.cross_entropy, functional.nll_loss])
def test_an_unreduced_loss_after_a_change_through_a_view_matches_pytorch(engine, kind):
    def loss(model, inputs):
        scores = model(inputs["x"])
        scores[:, 0] *= 2
        return kind(scores, inputs["class"], reduction="none").square().mean()

    torch.manual_seed(0)
    model = nn.Linear(4, 3)
    inputs = {"x": torch.randn(5, 4), "class": torch.randint(3, (5,))}
    engine.assert_imports(model, loss, inputs, ZERO_3)


class Odd(nn.Module):
    """Uses what has no rule: spectra, sorting, changes in place, and lengths such as seq - 1."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 12)
        self.mix = nn.Linear(12, 12)
        self.tied = nn.Linear(12, 12, bias=False)
        self.tied.weight = self.mix.weight
        self.frozen = nn.Linear(12, 9).requires_grad_(False)
        self.unused = nn.Linear(2, 2)
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.register_buffer("order", torch.randperm(12))
        self.offsets = torch.linspace(0, 1, 12)

    def forward(self, ids, wanted, counted, shift):
        x = self.mix(self.words(ids))[..., self.order] + self.offsets + shift
        x = torch.fft.irfft(torch.fft.rfft(x) * self.gain, 12)
        x[:, :, :3] *= 2
        x = self.tied(x).sort(-1).values.cumsum(1) / ids.shape[1]
        steps = self.frozen(x[:, 1:] - x[:, :-1].detach())
        errors = (steps - wanted[:, None]).square().sum(-1) * counted[:, 1:]
        penalty = self.mix.weight.square().mean()
        return errors.sum() / counted.sum().clamp(min=1) + 0.3 * x.abs().mean() + penalty - 1


def test_ops_without_rules_and_a_loss_of_several_means_match_pytorch(engine):
    def batch(length):
        return {
            "ids": torch.randint(11, (5, length)),
            "wanted": torch.randn(5, 9),
            "counted": torch.rand(5, length) < 0.6,
            "shift": torch.tensor(0.25),
        }

    torch.manual_seed(0)
    model = Odd()
    imported = import_model(model, call, batch(6), lengths={"seq": Length(["ids", "counted"], 20)})
    assert not imported.mixes_rows and not imported.fixed_length
    assert {"fft_rfft", "sort"} <= imported.fallback_ops.keys()

    inputs = batch(13)
    expected = engine.pytorch(model, model(**inputs))
    engine.assert_matches(model, imported, inputs, expected, **ZERO_3)
    engine.assert_matches(model, imported, inputs, expected, dp=2, zero=2, **TP_PP)

    inputs["ids"][2, 3] = 11
    with pytest.raises(InputError, match="an index into words is 11, but must be from 0 to 10"):
        imported.tally(inputs)


def test_attention_without_a_mask_tells_the_kernel_so(engine):
    def loss(model, inputs):
        query, key, value = model(inputs["x"]).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return mixed.square().mean()

    torch.manual_seed(0)
    model, inputs = nn.Linear(5, 24), {"x": torch.randn(5, 7, 5)}
    assert "all_keys=true" in engine.assert_imports(model, loss, inputs, ZERO_3).graph


def mlp():
    return nn.Sequential(nn.Linear(6, 17), nn.Tanh(), nn.Linear(17, 4))


def contrastive(model, inputs):
    similarities = model(inputs["x"]) @ model(inputs["x"].flip(1)).T
    return functional.cross_entropy(similarities, torch.arange(similarities.shape[0]))


def against_the_row_before(model, inputs):
    y = model(inputs["x"])
    return (y - y.roll(1, 0)).square().mean()


@pytest.mark.parametrize("loss", [contrastive, against_the_row_before])
def test_rows_that_depend_on_each_other_are_gathered(engine, loss):
    torch.manual_seed(0)
    model, inputs = mlp(), {"x": torch.randn(6, 6)}
    imported = engine.assert_imports(model, loss, inputs, {"dp": 2, "tp": 2, "zero": 3})
    assert imported.mixes_rows
    with pytest.raises(RuntimeError, match="rows depend on each other"):
        engine.step(model, imported, inputs, micro_batches=2)


def test_random_numbers_are_alike_in_every_layout_and_have_their_distributions(engine):
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.moments = nn.Parameter(torch.ones(6))

        def forward(self, x):
            normal, uniform = torch.randn_like(x), torch.rand_like(x)
            coins = torch.empty_like(x).bernoulli_(0.2)
            kept = functional.dropout2d(x[..., None, None], 0.3).flatten(1) > 0
            shared = functional.dropout(torch.ones(x.shape[1]), 0.4).expand_as(x) > 0
            draws = torch.stack([normal, normal**2, uniform, coins, kept * 1.0, shared * 1.0], -1)
            return 6 * (draws * self.moments).mean()

    model, inputs = Noisy(), {"x": torch.ones(5, 8000)}
    imported = import_model(model, call, inputs)
    alone = engine.step(model, imported, inputs)[:2]
    assert alone[1]["moments"].tolist() == pytest.approx([0, 1, 0.5, 0.2, 0.7, 0.6], abs=0.03)
    engine.assert_matches(model, imported, inputs, alone, **ZERO_3)


@pytest.mark.parametrize(
    ("op", "arguments", "largest"),
    [
        (torch.ops.aten.randint.low, {"low": 1000, "high": 1010}, 1009),
        (torch.ops.aten.bernoulli.p, {"self": None, "p": 1.0}, 1),
    ],
)
def test_the_largest_uniform_number_draws_nothing_out_of_range(op, arguments, largest):
    uniform = torch.tensor(1 - 2**-24)
    assert recipe_for(op)(lambda target, *xs: target(*xs), uniform, arguments) == largest


def test_a_module_on_the_meta_device_gives_the_same_graph_and_stays_there():
    def loss(model, inputs):
        return functional.mse_loss(model(inputs["x"]), inputs["y"])

    inputs = {"x": torch.randn(2, 6), "y": torch.randn(2, 4)}
    with torch.device("meta"):
        unbuilt = mlp()
    assert import_model(unbuilt, loss, inputs).graph == import_model(mlp(), loss, inputs).graph
    assert all(parameter.is_meta for parameter in unbuilt.parameters())


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Selecting(nn.Module):
    def forward(self, x):
        return x[x > 0]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        return x * self.seen.add_(1)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [(Branching, "control flow"), (Selecting, "depends on data"), (Counting, "changes 1.seen")],
)
def test_a_refusal_names_the_module_and_the_line(layer, cause):
    line = layer.forward.__code__.co_firstlineno + 1
    with pytest.raises(InputError, match=f"the module 1, at .*test_modules.py:{line}: .*({cause})"):
        model = nn.Sequential(nn.Linear(3, 3), layer())
        import_model(
            model, lambda model, inputs: model(inputs["x"]).mean(), {"x": torch.randn(2, 3)}
        )


def test_a_tensor_on_another_device_is_refused_with_advice():
    weights = torch.ones(3, device="cuda" if torch.cuda.is_available() else "meta")

    def loss(model, inputs):
        return (model(inputs["x"]) * weights).mean()

    with pytest.raises(InputError, match="keep that tensor on the CPU"):
        import_model(nn.Linear(4, 3), loss, {"x": torch.randn(5, 4)})


def test_a_gradient_that_the_trace_misses_is_refused():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 1

        @staticmethod
        def backward(context, gradient):
            return -gradient

    def loss(model, inputs):
        return Reversed.apply(model(inputs["x"])).square().mean()

    with pytest.raises(InputError, match=r"the gradient of 2\.bias differs"):
        import_model(mlp(), loss, {"x": torch.randn(2, 6)})


def test_a_missed_gradient_is_refused_in_a_large_weight_too():
    class StraightThrough(torch.autograd.Function):
        @staticmethod
        def forward(context, weight):
            return weight.sign() / 32

        @staticmethod
        def backward(context, gradient):
            return gradient

    class Binary(nn.Linear):
        def forward(self, x):
            return functional.linear(x, StraightThrough.apply(self.weight), self.bias)

    def loss(model, inputs):
        return model(inputs["x"]).square().mean()

    model = nn.Sequential(nn.Linear(1100, 1100), nn.Tanh(), Binary(1100, 1100))
    inputs = {"x": torch.randn(2, 1100)}
    assert "matmul" in import_model(model[:2], loss, inputs).graph
    with pytest.raises(InputError, match=r"the gradient of 2\.weight differs"):
        import_model(model, loss, inputs)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)), "lacks spectral norm"),
        (lambda: nn.BatchNorm1d(3, momentum=None), "give it a momentum"),
    ],
    ids=["spectral", "cumulative"],
)
def test_other_state_is_refused(layer, cause):
    model = nn.Sequential(nn.Linear(3, 3), layer())
    with pytest.raises(InputError, match=f"the module 1.*{cause}"):
        import_model(
            model, lambda model, inputs: model(inputs["x"]).mean(), {"x": torch.randn(2, 3)}
        )
