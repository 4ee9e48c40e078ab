"""Batches as tokenizers and collators make them, under `plait.parallelize`."""

import dataclasses

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import plait
from own_loops import assert_trains_alike, bag_of_words, ids, text_batch

pytestmark = pytest.mark.usefixtures("seeded_in_own_folder")

SIZES = {"hidden_size": 16, "intermediate_size": 19, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 1}
TEXT = SIZES | {"vocab_size": 67, "max_position_embeddings": 64}


@pytest.mark.parametrize("first", [6, 9])
def test_two_texts_may_be_padded_apart(first):
    def loss(model, batch):
        return functional.cosine_similarity(*(model(text).mean(1) for text in batch)).mean()

    lengths = [(6, first), (6, 7), (4, 12), (5, 5)]
    batches = [(ids(4, query), ids(4, document)) for query, document in lengths]
    assert_trains_alike(bag_of_words(), batches, loss, dp=2)


def test_labels_may_happen_to_be_as_many_as_the_examples_tokens():
    def loss(model, batch):
        return functional.binary_cross_entropy_with_logits(model(batch[0]).mean(1), batch[1])

    assert_trains_alike(bag_of_words(), [(ids(3, n), torch.rand(3, 8)) for n in (8, 6, 11)], loss)


def test_labels_of_another_length_than_their_tokens_are_refused_and_the_engine_goes_on():
    def loss(model, batch):
        return functional.cross_entropy(model(batch[0]).transpose(1, 2), batch[1] % 8)

    engine = assert_trains_alike(bag_of_words(), [(ids(3, 8), ids(3, 8))], loss)
    for lengths in [(8, 6), (8, 10)]:
        with pytest.raises(plait.InputError, match=r"'1' is .* should be \[3, 8\]"):
            engine.step(*(ids(3, length) for length in lengths))
    engine.step(ids(3, 5), ids(3, 5))
    assert engine.steps == 2


def test_rows_may_grow_past_a_sliding_window():
    config = transformers.MistralConfig(**TEXT, num_key_value_heads=1, sliding_window=12)
    model = transformers.MistralForCausalLM(config)
    assert_trains_alike(model, [text_batch(2, length) for length in (8, 10, 8, 15)])
    assert model.config.use_cache


def test_lengths_double_only_as_far_as_the_model_takes_any():
    def loss(model, x):
        return (model(x).square() * (2 if x.shape[1] > 12 else 1)).mean()

    engine = assert_trains_alike(bag_of_words(), [ids(2, n) for n in (8, 10, 7)], loss)
    with pytest.raises(plait.InputError, match="takes varying lengths up to"):
        engine.step(ids(2, 14))
    engine.step(ids(2, 9))
    assert engine.steps == 4


def test_an_answer_may_end_its_row_or_lie_beyond_it():
    def batch(*ends):
        starts = torch.tensor([3, 0])
        return {
            "input_ids": ids(2, 12),
            "start_positions": starts,
            "end_positions": torch.tensor(ends),
        }

    model = transformers.BertForQuestionAnswering(transformers.BertConfig(**TEXT))
    assert_trains_alike(model, [batch(11, 5), batch(400, 2)])


def test_a_loss_may_read_a_tokenizers_batch_by_attributes_and_pick_each_rows_last_token():
    def loss(model, batch):
        return model(batch.input_ids)[torch.arange(len(batch.last)), batch.last].square().mean()

    batch = transformers.BatchEncoding({"input_ids": ids(2, 12), "last": torch.tensor([11, 7])})
    assert_trains_alike(bag_of_words(), [batch], loss, dp=2)


def test_clip_trains_with_its_own_loss():
    pictures = SIZES | {"image_size": 16, "patch_size": 8}
    config = transformers.CLIPConfig(text_config=TEXT | {"eos_token_id": 2}, vision_config=pictures)
    batches = [
        {
            "input_ids": ids(rows, 8),
            "pixel_values": torch.randn(rows, 3, 16, 16),
            "return_loss": True,
        }
        for rows in (4, 2)
    ]
    assert_trains_alike(transformers.CLIPModel(config), batches, dp=2)


def test_a_cache_of_keys_stays_on_where_it_decides_the_loss():
    def loss(model, batch):
        prefix = model(batch[0]).past_key_values
        return model(batch[1], past_key_values=prefix, labels=batch[1]).loss

    config = transformers.LlamaConfig(**TEXT, initializer_range=0.2)
    assert_trains_alike(transformers.LlamaForCausalLM(config), [(ids(2, 5), ids(2, 5))], loss)


def test_a_model_of_fixed_lengths_refuses_texts_that_are_padded_apart():
    def loss(model, batch):
        ends = (model(text)[0][:, -1] for text in batch)
        return functional.cosine_similarity(*ends).mean()

    model = nn.Sequential(nn.Embedding(67, 4), nn.GRU(4, 4, batch_first=True))
    engine = assert_trains_alike(model, [(ids(2, 4), ids(2, 4))], loss)
    for length in (3, 5):
        with pytest.raises(plait.InputError, match=r"should be \[2, 4\]"):
            engine.step(ids(2, 4), ids(2, length))


def test_rows_may_grow_to_the_whole_of_a_table():
    model = bag_of_words()
    model.register_buffer("mask", torch.ones(1, 12, 12).tril())

    def loss(model, x):
        y = model(x)
        hidden = model.mask[:, : x.shape[1], : x.shape[1]] == 0
        return ((y @ y.mT).masked_fill(hidden, -torch.inf).softmax(-1) @ y).square().mean()

    assert_trains_alike(model, [ids(2, length) for length in (8, 12, 7)], loss)


def test_a_dataclass_may_bring_the_order_in_which_rows_are_mixed():
    @dataclasses.dataclass(frozen=True)
    class Mixed:
        x: torch.Tensor
        order: torch.Tensor

    def loss(model, batch):
        return model(0.3 * batch.x + 0.7 * batch.x[batch.order]).square().mean()

    batches = [Mixed(torch.randn(rows, 4), torch.arange(rows).flip(0)) for rows in (8, 6)]
    assert_trains_alike(nn.Linear(4, 3), batches, loss, dp=2)


def test_sgd_leaves_a_class_switched_off():
    def loss(model, tokens):
        return functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten() % 7)

    model = bag_of_words()
    model[1].bias.data[7] = -torch.inf
    assert_trains_alike(model, [ids(2, 6), ids(2, 6)], loss)
