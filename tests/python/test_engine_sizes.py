"""Losses whose code depends on the number of rows or tokens, under `plait.parallelize`."""

import pytest
import sympy
import torch
from torch import nn
from torch.nn import functional

import plait
from own_loops import HERE, assert_trains_alike, bag_of_words, ids
from plait.importing.ranges import largest, without_needless_limits
from plait.importing.sizes import SEQ

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")


def test_a_number_of_rows_that_the_loss_treats_apart_is_refused():
    def doubled_if(condition):
        return lambda model, x: model(x).square().mean() * (2 if condition(len(x)) else 1)

    model = nn.Linear(4, 3)
    with pytest.raises(plait.InputError, match="branches on sizes"):
        plait.parallelize(model, torch.ones(128, 4), loss=doubled_if(lambda n: n > 99), **HERE)

    engine = assert_trains_alike(model, [torch.randn(5, 4)], doubled_if(lambda n: n > 1))
    with pytest.raises(plait.InputError, match="treats one row apart"):
        engine.step(torch.randn(1, 4))


@pytest.mark.parametrize(
    "pick", [lambda x: x[:, -2:], lambda x: x if x.shape[1] > 1 else 2 * x], ids=["slice", "branch"]
)
def test_rows_of_one_token_are_refused_if_the_loss_treats_them_apart(pick):
    def loss(model, tokens):
        return pick(model(tokens)).square().mean()

    batches = [torch.randint(9, (4, length)) for length in (6, 2)]
    engine = assert_trains_alike(nn.Embedding(9, 4), batches, loss)
    with pytest.raises(plait.InputError, match="treats rows of one token apart"):
        engine.step(batches[0][:, :1])
    assert engine.step(batches[0]) > 0


def test_a_layer_that_the_model_swaps_for_short_rows_is_put_back():
    def loss(model, tokens):
        if tokens.shape[1] == 1:
            model[1] = nn.Identity()
        return model(tokens).square().mean()

    model = nn.Sequential(nn.Embedding(67, 4), nn.Tanh())
    plait.parallelize(model, ids(4, 6), loss=loss, **HERE)
    assert isinstance(model[1], nn.Tanh)


def test_a_loss_on_the_last_three_tokens_fixes_the_length():
    def loss(model, tokens):
        return model(tokens)[:, -3:].square().mean()

    engine = assert_trains_alike(nn.Embedding(9, 4), [torch.randint(9, (4, 6))], loss)
    with pytest.raises(plait.InputError, match="fixes its lengths"):
        engine.step(torch.randint(9, (4, 2)))


def test_a_scale_of_attention_may_change_only_beyond_the_examples_length():
    def loss(model, tokens):
        x = model(tokens).unflatten(-1, (2, 4)).transpose(1, 2)
        scale = (torch.arange(tokens.shape[1]) / 12).clamp(min=1)[:, None]
        return ((x @ x.mT * scale).softmax(-1) @ x).square().mean()

    assert_trains_alike(bag_of_words(), [ids(2, 6), ids(2, 40)], loss, seq=40)


@pytest.mark.parametrize("layout", [{}, {"dp": 2, "micro_batch": 2}], ids=str)
@pytest.mark.parametrize(
    "loss",
    [
        lambda model, _: model.weight.square().mean(),
        lambda model, tokens: model(torch.arange(tokens.shape[1])).square().sum() / len(tokens),
    ],
    ids=["weights", "positions"],
)
def test_a_loss_that_reads_no_token_still_has_the_batchs_sizes(loss, layout):
    batches = [ids(8, 12), ids(3, 5), ids(1, 7)]
    model = nn.Embedding(12, 4)
    engine = assert_trains_alike(model, batches, loss, **layout)
    assert engine.evaluate(batches[1]) == pytest.approx(loss(model, batches[1]).item(), rel=1e-4)


MASKS = {
    "window": lambda i, j, rows: (j <= i) & (i - j <= len(i) // 4),
    "prefix": lambda i, j, rows: (j <= i) | (j < (len(i) + 2) % 4),
    "offset": lambda i, j, rows: j <= (i + len(j) - len(i)).clamp(min=0),
    "row": lambda i, j, rows: (j <= i) | (rows % 16 == 15),
    "rows": lambda i, j, rows: (j <= i) | (j < len(rows) // 2 - 1),
}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_of_attention_may_follow_the_sizes(mask):
    def loss(model, batch):
        query, key = (model(tokens)[:, None] / 3 for tokens in batch)
        i, j, rows = (torch.arange(n) for n in (query.shape[2], key.shape[2], len(query)))
        seen = MASKS[mask](i[:, None], j, rows[:, None, None, None])
        return functional.scaled_dot_product_attention(query, key, key, seen).square().mean()

    lengths = [(30, 30), (20, 29 if mask == "offset" else 20), (11, 11)]
    batches = [(ids(16, queries), ids(16, keys)) for queries, keys in lengths]
    assert_trains_alike(nn.Embedding(67, 8), batches, loss)


def test_a_column_of_labels_is_no_length_until_it_grows():
    def chosen(model, batch):
        states, actions = batch
        return functional.cross_entropy(model(states), actions.squeeze(1))

    assert_trains_alike(nn.Linear(4, 67), [(torch.randn(n, 4), ids(n, 1)) for n in (5, 3)], chosen)

    batches = [ids(4, length) for length in (1, 6, 1)]
    assert_trains_alike(nn.Embedding(67, 4), batches, lambda model, x: model(x).square().mean())


def test_a_branch_on_an_unremarkable_size_is_noticed():
    def doubled_if(condition):
        return lambda model, x: model(x).square().mean() * (2 if condition(*x.shape) else 1)

    model = nn.Embedding(67, 4)
    with pytest.raises(plait.InputError, match="branches on sizes"):
        plait.parallelize(model, ids(30, 4), loss=doubled_if(lambda rows, _: rows == 20), **HERE)

    engine = assert_trains_alike(model, [ids(2, 62)], doubled_if(lambda _, n: n % 24 == 0))
    with pytest.raises(plait.InputError, match="fixes its lengths"):
        engine.step(ids(2, 48))


def test_a_size_that_rises_and_falls_has_room_for_its_most():
    limits = {SEQ: range(2, 63)}
    padding = sympy.Mod(-SEQ, 24)
    assert largest(padding, limits) == 23
    assert without_needless_limits(sympy.Min(padding, 22), limits) != padding
    assert without_needless_limits(sympy.Min(padding, 23), limits) == padding


def test_a_branch_beside_a_gradient_penalty_is_noticed():
    def loss(model, tokens):
        x = model(tokens)
        (slope,) = torch.autograd.grad(x.tanh().sum(), x, create_graph=True)
        return slope.square().mean() * (2 if tokens.shape[0] > 4 else 1)

    with pytest.raises(plait.InputError, match="branches on sizes"):
        plait.parallelize(nn.Embedding(67, 4), ids(8, 12), loss=loss, **HERE)
