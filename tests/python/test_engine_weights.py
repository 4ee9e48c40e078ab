"""Where the weights of `plait.parallelize` come from, and how they are saved."""

import json

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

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


def test_weights_too_large_for_fp16_are_refused_and_the_last_save_stays(tmp_path):
    model = Regressor()
    model.last.bias.data.fill_(70_000)
    engine = regress(model)
    engine.save_pretrained(tmp_path)

    with pytest.raises(plait.InputError, match=r"last\.bias has values too large for fp16"):
        engine.save_pretrained(tmp_path, dtype=torch.float16)
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert_same_weights(saved, model.state_dict())


def test_a_meta_model_starts_from_a_folder_and_stays_on_meta(tmp_path):
    model = tiny_language_model()
    model.save_pretrained(tmp_path / "start")
    with torch.device("meta"):
        empty = type(model)(model.config)

    batch = text_batch(4, 9)
    engine = plait.parallelize(empty, batch, weights=tmp_path / "start", dp=2, zero=3, **HERE)
    assert engine.step(batch) == pytest.approx(model(**batch).loss.item(), rel=1e-5)
    assert all(tensor.is_meta for tensor in [*empty.parameters(), *empty.buffers()])


def test_a_meta_model_is_initialized_a_tensor_at_a_time_alike_in_all_layouts():
    most_real = []

    class Watched(Regressor):
        def reset_parameters(self):
            most_real.append(sum(not tensor.is_meta for tensor in self.parameters()))
            self.last.bias.data.fill_(3)

    with torch.device("meta"):
        model = Watched()
    weights = regress(model).state_dict()
    assert_same_weights(regress(model, dp=2, zero=3).state_dict(), weights)
    assert max(most_real) == 1
    assert weights["last.bias"].eq(3).all()

    bound = 1 / Regressor().first.in_features ** 0.5  # nn.Linear's
    assert 0.8 * bound < weights["first.weight"].abs().max() <= bound

    model.gain = nn.Parameter(torch.empty(1, device="meta"))
    with pytest.raises(plait.InputError, match="gain is on the meta device"):
        plait.parallelize(
            model, regression_batch(5), loss=lambda m, b: squared_error(m, b) * m.gain[0], **HERE
        )


class Buffered(nn.Module):
    """Its result depends on buffers of three kinds, one of which a mean divides by."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 600)
        self.register_buffer("order", torch.randperm(600)[:5])
        self.register_buffer("hidden", torch.rand(4) < 0.5)
        self.register_buffer("shift", torch.randint(-99, -1, [5], dtype=torch.int8))
        self.register_buffer("unread", torch.empty(0))
        self.measure = nn.CrossEntropyLoss(weight=torch.rand(5) + 1)

    def forward(self, x, labels):
        scores = self.linear(x.masked_fill(self.hidden, 0)).index_select(1, self.order)
        return self.measure(scores + self.shift / 50, labels)


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_buffers_come_from_the_folder_and_are_saved_in_their_own_types(tmp_path, device):
    model, batch = Buffered(), (torch.randn(7, 4), torch.randint(5, [7]))
    model.order[0], model.hidden[:2] = 599, torch.tensor([True, False])  # bf16 lacks 599
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    with torch.device(device):
        other = Buffered()
    engine = plait.parallelize(
        other, batch, weights=tmp_path, optimizer=plait.SGD(0.1), dp=2, **HERE
    )

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    (expected,) = plain_steps(model, [batch], optimizer, lambda model, batch: model(*batch))
    assert (engine.step(batch), engine.grad_norm) == pytest.approx(expected, rel=1e-4)
    assert_same_weights(engine.state_dict(), model.state_dict())

    engine.save_pretrained(tmp_path, dtype=torch.bfloat16)
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    for name in ("order", "hidden", "shift"):
        torch.testing.assert_close(saved[name], getattr(model, name), rtol=0, atol=0)

    contents = (tmp_path / "model.safetensors").read_bytes()
    header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    for name, tensor in saved.items():
        assert header[name]["data_offsets"][0] % tensor.element_size() == 0, name


def test_integers_that_nothing_sets_or_that_fp32_lacks_are_refused(tmp_path):
    def shifted(model, batch):
        return squared_error(model, (batch[0] + model.shift, batch[1]))

    def start(model, **options):
        return plait.parallelize(model, regression_batch(5), loss=shifted, **HERE | options)

    model = Regressor()
    model.register_buffer("shift", torch.zeros(4, dtype=torch.int64, device="meta"))
    with pytest.raises(plait.InputError, match="shift is on the meta device"):
        start(model)

    state = model.state_dict() | {"shift": torch.full([4], 2**24 + 1)}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(plait.InputError, match="the integer 16777217"):
        start(model, weights=tmp_path)

    model = Regressor()
    model.register_buffer("seed", state["shift"])
    with pytest.raises(plait.InputError, match="seed has integers that fp32 lacks"):
        regress(model).save_pretrained(tmp_path)


def test_a_folder_may_have_the_older_names_under_which_transformers_saves(tmp_path):
    sizes = {"hidden_size": 12, "intermediate_size": 7, "num_attention_heads": 3}
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_hidden_layers=1, **sizes)
    model = transformers.ViTForImageClassification(config)
    model.save_pretrained(tmp_path)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert stored.keys() != model.state_dict().keys()

    with torch.device("meta"):
        empty = type(model)(config)
    batch = {"pixel_values": torch.randn(5, 3, 8, 8), "labels": torch.randint(2, [5])}
    engine = plait.parallelize(empty, batch, weights=tmp_path, **HERE)
    assert_same_weights(engine.state_dict(), model.state_dict(), tolerance=0)


def test_a_peft_model_trains_and_is_saved_by_peft_alone(tmp_path):
    peft = pytest.importorskip("peft")
    adapter = peft.LoraConfig(r=2, target_modules=["first"], init_lora_weights=False)
    model, batch = peft.get_peft_model(Regressor(), adapter), regression_batch(5)
    engine = regress(model)
    engine.step(batch)
    with pytest.raises(plait.InputError, match="only PEFT can save"):
        engine.save_pretrained(tmp_path)

    plain_steps(model, [batch], torch.optim.SGD(model.parameters(), 0.1), squared_error)
    assert_same_weights(engine.state_dict(), model.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_trained_weight_can_be_frozen_only_at_the_checkpoints_values(dtype):
    model, batch = Regressor().to(dtype), regression_batch(5)
    engine = regress(model)
    engine.step(batch)
    engine.save("checkpoints")

    model.first.requires_grad_(False)
    with pytest.raises(plait.InputError, match=r"has trained 'first\.\w+', which is now frozen"):
        regress(model).resume("checkpoints")

    model.first.load_state_dict(
        {key: engine.state_dict()[f"first.{key}"] for key in ("weight", "bias")}
    )
    later = regress(model)
    assert later.resume("checkpoints") == 1
    assert later.state_dict()["last.weight"].equal(engine.state_dict()["last.weight"])
    assert later.step(batch) == pytest.approx(engine.step(batch), rel=torch.finfo(dtype).eps * 8)


def test_a_lone_value_leaves_the_running_variance_alone():
    engine = regress(nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)))
    engine.step(regression_batch(1))
    assert engine.state_dict()["1.running_var"].tolist() == [1, 1, 1]


def test_converting_the_model_leaves_the_engines_frozen_weights_whole():
    model = Regressor()
    expected = model.first.requires_grad_(False).weight.clone()
    engine = regress(model)
    model.bfloat16()
    assert engine.state_dict()["first.weight"].equal(expected)


def test_a_bare_encoder_starts_from_a_checkpoint_with_a_head(tmp_path):
    def loss(model, ids):
        return model(ids).last_hidden_state[..., 0].square().mean()

    sizes = {"hidden_size": 8, "intermediate_size": 9, "num_attention_heads": 2, "vocab_size": 67}
    config = transformers.BertConfig(num_hidden_layers=1, **sizes)
    tagger = transformers.BertForTokenClassification(config).eval()
    tagger.save_pretrained(tmp_path / "start")

    ids, bare = torch.randint(67, [3, 5]), transformers.BertModel(config).eval()
    engine = plait.parallelize(bare, ids, loss=loss, weights=tmp_path / "start", **HERE)
    assert engine.step(ids) == pytest.approx(loss(tagger.bert, ids).item(), rel=1e-5)
    with pytest.warns(UserWarning, match=r"lacks pooler\.dense"):
        engine.state_dict()


def test_weight_norm_starts_from_its_older_names(tmp_path):
    old = {"weight_g": torch.rand(3, 1), "weight_v": torch.randn(3, 4), "bias": torch.randn(3)}
    safetensors.torch.save_file(old, tmp_path / "model.safetensors")
    model = nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))
    engine = regress(model, weights=tmp_path)
    model.load_state_dict(old)
    assert_same_weights(engine.state_dict(), model.state_dict())


@pytest.mark.parametrize("wrap", [torch.compile, nn.DataParallel])
def test_a_wrapped_model_is_saved_bare_and_takes_its_weights_back(wrap, tmp_path):
    model = tiny_language_model()
    wrapped, batch = wrap(model), text_batch(2, 5)
    engine = plait.parallelize(wrapped, batch, **HERE)
    engine.step(batch)
    engine.save_pretrained(tmp_path)
    wrapped.load_state_dict(engine.state_dict())
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    model.cpu()  # DataParallel moves it to a lone GPU
    assert_same_weights(saved.state_dict(), model.state_dict(), tolerance=0)


def test_a_refused_checkpoint_is_loaded_by_none_of_the_losses():
    def engine_of(model):
        parts = {"first": model.first, "last": model.last}
        losses = {name: plait.Loss(squared_error, part) for name, part in parts.items()}
        return plait.parallelize(model, regression_batch(5), losses=losses, **HERE)

    model = Regressor()
    engine = engine_of(model)
    engine.step(regression_batch(5))
    engine.save("checkpoints")

    model.last.bias.requires_grad_(False)
    later = engine_of(model)
    with pytest.raises(plait.InputError, match="now frozen"):
        later.resume("checkpoints")
    assert later.steps == 0
    assert_same_weights(later.state_dict(), model.state_dict(), tolerance=0)
