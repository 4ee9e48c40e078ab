"""Small modules at the edges of the importer's rules for splitting, against PyTorch."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from plait.errors import InputError
from plait.importing import Length, import_model

ROWS = 6

pytestmark = pytest.mark.usefixtures("seed")


class Parts(nn.Module):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)


def mlp(middle=nn.Tanh):
    return nn.Sequential(nn.Linear(6, 16), middle(), nn.Linear(16, 6))


def size_of(y):
    return (y - 0.5).square().mean()


def by_keywords(loss):
    return lambda model, inputs: loss(model, **inputs)


def imported_for(model, loss, inputs, **options):
    return import_model(model, by_keywords(loss), inputs, **options)


def assert_matches(engine, model, loss, inputs, *layouts):
    return engine.assert_imports(model, by_keywords(loss), inputs, *layouts)


def heads_of(x, width=4):
    return x.unflatten(2, (-1, width)).transpose(1, 2)


def attend(query, key, value):
    mixed = functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)
    return mixed.transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    ("norm", "shape"),
    [(nn.BatchNorm1d, (4, 6)), (nn.BatchNorm2d, (4, 1, 6)), (nn.BatchNorm2d, (1, 1, 6))],
    ids=["tokens", "one_line", "one_channel"],
)
def test_batch_norm_takes_its_moments_over_a_width_that_is_split(engine, norm, shape):
    model = mlp(lambda: nn.Sequential(norm(shape[0]), nn.Tanh()))
    inputs = {"x": torch.randn(ROWS, *shape)}
    assert_matches(engine, model, lambda model, x: size_of(model(x)), inputs, {"tp": 2})


def test_batch_norm_takes_its_moments_over_all_heads(engine):
    def loss(model, x):
        return size_of(model.norm(attend(*map(heads_of, model.qkv(x).chunk(3, -1)))).tanh())

    model = Parts(qkv=nn.Linear(6, 24), norm=nn.BatchNorm1d(5))
    assert_matches(engine, model, loss, {"x": torch.randn(ROWS, 5, 6)}, {"tp": 2})


def test_a_reshape_may_cut_the_channels_of_batch_norm(engine):
    stem = nn.Linear(6, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Unflatten(1, (8, 2, 2))
    model, inputs = nn.Sequential(*stem, nn.Conv2d(8, 2, 1)), {"x": torch.randn(ROWS, 6)}
    split = {"dp": 2, "tp": 2, "zero": 3, "sync_batch_norm": True}
    assert_matches(engine, model, lambda model, x: size_of(model(x)), inputs, {}, split)


def test_batch_norm_without_a_gradient_is_refused_with_a_way_out():
    def loss(model, x):
        return size_of(model.student(x) - model.teacher(x).detach())

    model = Parts(student=mlp(), teacher=nn.BatchNorm1d(6))
    with pytest.raises(InputError, match=r"the module teacher.* batch norm .* eval mode"):
        imported_for(model, loss, {"x": torch.randn(ROWS, 6)})


OF_OTHER_ROWS = {
    "flip": lambda x: x.flip(0),
    "roll": lambda x: x.roll(1, 0),
    "flat_roll": lambda x: x.flatten().roll(1).view_as(x),
    "no_rule": lambda x: x.cummax(0).values,
    "index": lambda x: x[(torch.arange(x.shape[0]) + 1) % x.shape[0]],
    "einsum": lambda x: torch.einsum("ai,bi->ai", x, x),
    "norm": lambda x: functional.batch_norm(x, None, None, training=True),
    "place": lambda x: x * torch.arange(x.shape[0])[:, None],
    "offset": lambda x: x * (2 * torch.arange(x.shape[0])).float()[:, None],
    "count": lambda x: x / x.shape[0],
}


@pytest.mark.parametrize("kind", OF_OTHER_ROWS)
def test_rows_are_gathered_though_the_example_hides_that_they_mix(engine, kind):
    def loss(model, x, share):
        return size_of(model((1 - share) * x + share * OF_OTHER_ROWS[kind](x)))

    model, x = mlp(), torch.randn(ROWS, 6)
    imported = imported_for(model, loss, {"x": x, "share": torch.tensor(0.0)})
    inputs = {"x": x, "share": torch.tensor(0.4)}
    engine.assert_matches(
        model, imported, inputs, engine.after_one_call(model, by_keywords(loss), inputs), dp=3
    )


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: x + x[torch.rand(x.shape[0]).argsort()],
        lambda x: torch.where(torch.rand_like(x) < 0.3, x.roll(1, 0), x),
    ],
    ids=["shuffle", "swap"],
)
def test_rows_are_gathered_if_they_mix_at_random(engine, noisy):
    model, inputs = mlp(), {"x": torch.randn(ROWS, 6)}
    imported = imported_for(model, lambda model, x: size_of(model(noisy(x))), inputs)
    engine.assert_matches(model, imported, inputs, engine.step(model, imported, inputs)[:2], dp=3)


@pytest.mark.parametrize("table", [nn.Embedding, nn.EmbeddingBag])
def test_a_word_s_frequency_is_that_in_all_rows(engine, table):
    def loss(model, ids):
        return size_of(model(ids))

    model = table(20, 8, scale_grad_by_freq=True)
    imported = imported_for(model, loss, {"ids": torch.arange(2 * ROWS).view(ROWS, 2)})
    inputs = {"ids": torch.randint(3, (ROWS, 2))}
    engine.assert_matches(
        model, imported, inputs, engine.after_one_call(model, by_keywords(loss), inputs), dp=3
    )


def two_views(model, x, y):
    first, second = model(torch.cat([x, x.flip(1)])).chunk(2)
    return size_of(first - second)


def picked(model, x, y):
    return -model(x).log_softmax(1)[torch.arange(x.shape[0]), y].mean()


def marked(model, x, y):
    wanted = torch.zeros_like(x)
    wanted[torch.arange(x.shape[0]), y] = 1
    wanted[x < 0] = -1
    return size_of(model(x) - wanted)


def padded(model, x, y):
    return size_of(functional.pad(model(x), (1, 2, 0, 0)))


def picked_by_offsets(model, x, y):
    return size_of(model(x).flatten()[torch.arange(x.shape[0]) * 6 + y % 6])


def tiled(model, x, y):
    return size_of(model(x).tile(1, 2))


def compared(model, x, y):
    return functional.cosine_similarity(model(x), x.expand(5, -1, -1), dim=2).mean()


@pytest.mark.parametrize(
    "loss", [two_views, picked, picked_by_offsets, marked, padded, tiled, compared]
)
def test_rows_that_only_seem_to_mix_stay_apart(engine, loss):
    inputs = {"x": torch.randn(ROWS, 6), "y": torch.randint(-6, 6, (ROWS,))}
    assert_matches(engine, mlp(), loss, inputs, {"dp": 2, "micro_batches": 2})


@pytest.mark.parametrize(
    "twice", [lambda x: torch.cat([x, x.flip(1)]), lambda x: x.repeat(2, 1)], ids=["cat", "repeat"]
)
def test_dropout_on_joined_batches_is_alike_in_every_layout(engine, twice):
    model, inputs = mlp(nn.Dropout), {"x": torch.randn(ROWS, 6)}
    imported = imported_for(model, lambda model, x: size_of(model(twice(x))), inputs)
    alone = engine.step(model, imported, inputs)[:2]
    engine.assert_matches(model, imported, inputs, alone, dp=2, tp=2, micro_batches=2)


OF_PARAMETERS = {
    "gate": lambda a, b: a.tanh() * b.sigmoid(),
    "gated": lambda a, b: (2 * a).tanh() * b,
    "activate": lambda a, b: a.tanh() - b,
    "scale": lambda a, b: a * 2 - b,
    "add": lambda a, b: (a + b) + (a @ b + a),
    "norm": lambda a, b: functional.layer_norm(a, [6], b[0], b[1]),
    "unbind": lambda a, b: sum(a.unbind(0)) * b,
    "dropout": lambda a, b: functional.dropout(a, 1e-9) * b,
}


@pytest.mark.parametrize("kind", OF_PARAMETERS)
def test_an_op_on_parameters_gives_their_gradients_in_mixed_precision(engine, kind):
    def loss(model, x):
        return size_of(functional.linear(x, OF_PARAMETERS[kind](model["a"], model["b"])))

    model = nn.ParameterDict({name: nn.Parameter(torch.randn(6, 6)) for name in "ab"})
    inputs = {"x": torch.randn(ROWS, 6)}
    gradients = engine.step(model, imported_for(model, loss, inputs), inputs, dtype="bf16")[1]
    for name, wanted in engine.after_one_call(model, by_keywords(loss), inputs)[1].items():
        assert (gradients[name] - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.parametrize("heads", [(4, 8), (8, 4), (4, 2), (6, 6)], ids=str)
def test_two_attentions_may_share_their_keys(engine, heads):
    def loss(model, x):
        key, value = heads_of(model.key(x)), heads_of(model.value(x))
        for query, out in model.layers:
            x = out(attend(heads_of(query(x)), key, value))
        return size_of(x)

    layers = [nn.Sequential(nn.Linear(6, 4 * n), nn.Linear(4 * n, 6)) for n in heads]
    model = Parts(key=nn.Linear(6, 8), value=nn.Linear(6, 8), layers=nn.ModuleList(layers))
    inputs, layout = {"x": torch.randn(ROWS, 5, 6)}, {"tp": min(3, *heads)}
    imported = assert_matches(engine, model, loss, inputs, layout)
    assert ("kv_heads" in imported.graph) == (heads[0] == heads[1])


@pytest.mark.parametrize(
    ("layer", "read"),
    [
        (lambda: nn.Linear(4, 2), lambda key: key.reshape(key.shape[0], -1, 4)),
        (lambda: nn.BatchNorm1d(12), lambda key: key.transpose(2, 3).flatten(1, 2)),
    ],
    ids=["reshape", "norm"],
)
def test_another_layer_may_read_all_kv_heads(engine, layer, read):
    def loss(model, x):
        query, key, value = (heads_of(linear(x), 6) for linear in model.qkv)
        return size_of(attend(query, key, value)) + size_of(model.other(read(key)).tanh())

    model = Parts(qkv=nn.ModuleList(nn.Linear(6, n) for n in (36, 12, 12)), other=layer())
    assert_matches(engine, model, loss, {"x": torch.randn(ROWS, 5, 6)}, {"tp": 3})


# Each takes 6 scores for each row, and a class.
OF_CLASSES = {
    "one_hot": lambda model, x, y: x - functional.one_hot(y, 6),
    "table": lambda model, x, y: x - model.table.weight[y],
    "picked": lambda model, x, y: x[torch.arange(x.shape[0]), y],
    "mapped": lambda model, x, y: x - model.table(model.order[y]),
    "scatter": lambda model, x, y: x.scatter(1, y[:, None], 1.0),
    "take": lambda model, x, y: x * model.order.take(y)[:, None],
    "bag": lambda model, x, y: x - functional.embedding_bag(y[:, None], model.table.weight),
    "margin": lambda model, x, y: functional.multi_margin_loss(x, y, reduction="none"),
}


@pytest.mark.parametrize("kind", OF_CLASSES)
def test_an_index_out_of_range_is_refused_before_the_step(kind):
    def loss(model, x, y):
        return size_of(OF_CLASSES[kind](model, model.scores(x), y))

    model = Parts(scores=mlp(), table=nn.Embedding(6, 6), order=nn.Buffer(torch.randperm(6)))
    x, y = torch.randn(ROWS, 6), torch.arange(ROWS)
    imported = imported_for(model, loss, {"x": x, "y": y})
    for wrong in (y + 1, y - 7):
        with pytest.raises(InputError, match=r"is (6|-7), but must be from (0|-6) to 5"):
            imported.tally({"x": x, "y": wrong})


def test_an_index_that_only_a_count_reads_is_refused_too():
    def loss(model, x, y):
        return model.scores(x).square().sum() / model.counts[y].sum()

    model = Parts(scores=mlp(), counts=nn.Buffer(torch.ones(6)))
    x, y = torch.randn(ROWS, 6), torch.arange(ROWS)
    with pytest.raises(InputError, match="is 6, but must be from -6 to 5"):
        imported_for(model, loss, {"x": x, "y": y}).tally({"x": x, "y": y + 1})


def test_a_label_beyond_the_batch_s_own_length_is_refused():
    def loss(model, ids, start):
        return functional.cross_entropy(model(ids)[..., 0], start)

    ids, start = torch.randint(11, (ROWS, 7)), torch.arange(ROWS)
    lengths = {"seq": Length(["ids"], 12)}
    imported = imported_for(
        nn.Embedding(11, 2), loss, {"ids": ids, "start": start}, lengths=lengths
    )
    with pytest.raises(InputError, match="a label is 5, but must be from 0 to 4"):
        imported.tally({"ids": ids[:, :5], "start": start})
