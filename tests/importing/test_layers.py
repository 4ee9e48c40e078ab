"""Layers of torch.nn that need a rewriting of their own, against PyTorch."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from plait.errors import InputError
from plait.importing import Length, import_model
from plait.importing.traceable import traceable

SPLIT = {"dp": 2, "micro_batches": 2}

pytestmark = pytest.mark.usefixtures("seed")


def size_of_output(model, inputs):
    return (model(inputs["x"]) - 0.5).square().mean()


def test_an_embedding_bag_takes_rows_of_any_length(engine):
    model, lengths = nn.EmbeddingBag(20, 8), {"seq": Length(["x"], 9)}
    imported = import_model(
        model, size_of_output, {"x": torch.randint(20, (5, 7))}, lengths=lengths
    )
    inputs = {"x": torch.randint(20, (5, 4))}
    expected = engine.after_one_call(model, size_of_output, inputs)
    engine.assert_matches(model, imported, inputs, expected, **SPLIT)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(nn.LSTM, {"bidirectional": True}), (nn.GRU, {"bias": False}), (nn.RNN, {})],
)
def test_dropout_between_recurrent_layers_is_alike_in_every_layout(engine, kind, options):
    def loss(model, inputs):
        outputs, end = model(inputs["x"])
        return outputs.square().mean() + (end[1] if kind is nn.LSTM else end)[0].mean()

    model = kind(4, 6, num_layers=3, dropout=0.5, batch_first=True, **options)
    inputs = {"x": torch.randn(5, 7, 4)}
    imported = import_model(model, loss, inputs)
    alone = engine.step(model, imported, inputs)[:2]
    engine.assert_matches(model, imported, inputs, alone, **SPLIT)
    assert imported.graph.count("rate=0.5") == 2

    model.dropout = 1e-12
    with traceable():
        by_layers = model(inputs["x"])
    torch.testing.assert_close(by_layers, model.eval()(inputs["x"]))


@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True}], ids=str)
def test_an_lstms_final_state_has_a_row_for_each_of_the_batch(engine, options):
    def loss(model, inputs):
        _, (hidden, cell) = model(inputs["x"])
        return (hidden[-1][:, 2] - cell[0].sum(1)).square().mean()

    model, inputs = nn.LSTM(4, 6, batch_first=True, **options), {"x": torch.randn(5, 7, 4)}
    imported = import_model(model, loss, inputs)
    expected = engine.after_one_call(model, loss, inputs)
    engine.assert_matches(model, imported, inputs, expected, **SPLIT)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_in_eval_mode_learn_and_drop_nothing(engine, kind):
    def loss(model, inputs):
        return model(inputs["x"])[0].square().mean()

    model = kind(4, 6, num_layers=2, dropout=0.5, batch_first=True).eval()
    engine.assert_imports(model, loss, {"x": torch.randn(5, 7, 4)}, {})


@pytest.mark.parametrize("rate", [0.98, 1.0])
def test_dropout_may_drop_nearly_everything(engine, rate):
    def loss(model, inputs):
        return functional.dropout(inputs["x"] * model.weight, rate).mean()

    model, inputs = nn.Linear(1, 1, bias=False), {"x": torch.ones(5, 8000)}
    gradient = engine.step(model, import_model(model, loss, inputs), inputs)[1]["weight"]
    assert gradient.item() == pytest.approx(float(rate < 1), abs=0.15)


def test_a_distribution_need_not_be_told_to_skip_its_checks(engine):
    torch.distributions.Distribution.set_default_validate_args(True)  # torch.compile turns it off

    def loss(model, inputs):
        mean, log_deviation = model(inputs["x"]).chunk(2, 1)
        return -torch.distributions.Normal(mean, log_deviation.exp()).log_prob(inputs["x"]).mean()

    engine.assert_imports(nn.Linear(3, 6), loss, {"x": torch.randn(5, 3)}, SPLIT)
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0, -1)


def test_a_transformer_that_must_be_told_its_mask_is_causal_says_so():
    def loss(model, inputs):
        return model(inputs["x"], mask=nn.Transformer.generate_square_subsequent_mask(6)).mean()

    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    with pytest.raises(InputError, match="say so with is_causal"):
        import_model(model, loss, {"x": torch.randn(5, 6, 8)})


def test_batch_norm_over_tokens_fixes_their_number(engine):
    def loss(model, inputs):
        return model[1](model[0](inputs["x"]).transpose(1, 2)).amax(2).square().mean()

    model = nn.ModuleList([nn.Embedding(20, 8), nn.BatchNorm1d(8)])
    inputs = {"x": torch.stack([torch.randperm(20)[:7] for _ in range(5)])}
    imported = import_model(model, loss, inputs, lengths={"seq": Length(["x"], 7)})
    assert imported.fixed_length
    engine.assert_matches(model, imported, inputs, engine.after_one_call(model, loss, inputs))


def minus_the_running_mean(norm, x):
    return (x - norm.running_mean) + norm(x)


def in_both_modes(norm, x):
    return norm.train()(x) * norm.eval()(x)


@pytest.mark.parametrize("use", [minus_the_running_mean, in_both_modes])
def test_another_reader_of_statistics_that_the_step_updates_is_refused(use):
    def loss(model, inputs):
        return use(model[1], model[0](inputs["x"])).square().mean()

    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    with pytest.raises(InputError, match=r"reads 1\.running_mean, which a batch norm updates"):
        import_model(model, loss, {"x": torch.randn(5, 4)})


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_long_table_may_ask_for_sparse_gradients(engine, kind):
    model, inputs = kind(300, 4, sparse=True), {"x": torch.randint(300, (5, 7))}
    imported = import_model(model, size_of_output, inputs)
    model.sparse = False
    expected = engine.after_one_call(model, size_of_output, inputs)
    engine.assert_matches(model, imported, inputs, expected, **SPLIT)


def weighted_by_its_data(model, inputs):
    y = model(inputs["x"])
    return (y.data.exp() * y).mean()


def under_a_checkpoint(model, inputs):
    return checkpoint(torch.tanh, model(inputs["x"]), use_reentrant=True).mean()


def rotated_by_a_complex_table(model, inputs):
    pairs = torch.view_as_complex(model(inputs["x"]).unflatten(1, (2, 2)))
    return torch.view_as_real(pairs * model.turns).tanh().mean()


@pytest.mark.parametrize(
    "loss", [weighted_by_its_data, under_a_checkpoint, rotated_by_a_complex_table]
)
def test_idioms_of_well_known_programs_match_pytorch(engine, loss):
    model = nn.Linear(3, 4)
    model.register_buffer("turns", torch.polar(torch.ones(2), torch.rand(2)), persistent=False)
    engine.assert_imports(model, loss, {"x": torch.randn(5, 3)}, SPLIT)


@pytest.mark.parametrize(
    ("rectify", "is_relu"),
    [
        (lambda x: x * (x > 0), True),
        (lambda x: x * (x >= 0), False),
        (lambda x: (x + x.abs()) / 2, False),
    ],
)
def test_a_rectifier_in_pieces_keeps_its_slope_at_zero(engine, rectify, is_relu):
    def loss(model, inputs):
        return (rectify(model(inputs["x"])) - 0.5).square().mean()

    model = nn.Linear(4, 3, bias=False)
    nn.init.zeros_(model.weight)
    imported = engine.assert_imports(model, loss, {"x": torch.randn(5, 4)}, {})
    assert ('"relu"' in imported.graph) == is_relu


def test_autocast_gives_way_to_the_engines_precision_with_a_warning(engine):
    model, inputs = nn.Linear(3, 4), {"x": torch.randn(5, 3)}
    with pytest.warns(UserWarning, match="ignores torch.autocast"):
        imported = import_model(model, torch.autocast("cpu")(size_of_output), inputs)
    expected = engine.after_one_call(model, size_of_output, inputs)
    engine.assert_matches(model, imported, inputs, expected)


def test_batch_norm_in_groups_of_rows_is_refused():
    def loss(model, inputs):
        groups = inputs["x"].chunk(2 if inputs["x"].shape[0] > 16 else 1)
        return torch.cat([model(group) for group in groups]).tanh().mean()

    with pytest.raises(InputError, match="how often it calls batch norm"):
        import_model(nn.BatchNorm1d(4), loss, {"x": torch.randn(32, 4)})


def test_a_loss_for_one_number_of_rows_is_refused_for_that():
    def loss(model, inputs):
        return functional.binary_cross_entropy_with_logits(model(inputs["x"]), torch.ones(8, 1))

    with pytest.raises(InputError, match="only for some numbers of rows"):
        import_model(nn.Linear(4, 1), loss, {"x": torch.randn(8, 4)})


class Remembering(nn.Linear):
    def __init__(self, momentum, as_buffer):
        super().__init__(4, 3)
        self.momentum = momentum
        (self.register_buffer if as_buffer else self.__setattr__)("centre", torch.zeros(3))

    def forward(self, x):
        y = super().forward(x)
        self.centre = self.momentum * self.centre + y.detach().mean(0)
        return y


@pytest.mark.parametrize("as_buffer", [False, True])
def test_a_moving_average_is_refused_and_the_module_is_left_as_it_was(as_buffer):
    inputs = {"x": torch.randn(5, 4)}
    averaging, logging = (Remembering(momentum, as_buffer) for momentum in (0.9, 0))
    with pytest.raises(InputError, match="changes centre as it runs"):
        import_model(averaging, size_of_output, inputs)
    import_model(logging, size_of_output, inputs)
    assert not averaging.centre.any() and not logging.centre.any()


def test_an_assignment_to_a_weights_data_is_refused():
    def loss(model, inputs):
        model.weight.data = functional.normalize(model.weight.data)
        return size_of_output(model, inputs)

    with pytest.raises(InputError, match=r"assigns to \.data"):
        import_model(nn.Linear(4, 3), loss, {"x": torch.randn(5, 4)})
