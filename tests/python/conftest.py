"""Small tokenizers of each common design, trained on the spot, and models that have them."""

import json
import random
import types

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from harness import GENERIC_TOKENIZER, write_config, write_rows, write_tokenizer
from plait.documents import Encoder
from plait.examples import Chats
from plait.forms import Recognizer, Task
from plait.prepare import Notes, prepare_file

WORDS = ["the", "cat", "sat", "it's", "naïve", "日本語", "🙂", "12345", "==", "<s>", "e\u0301"]
GAPS = [" ", " ", " ", "", "  ", "\n", "\n\n", " \n ", "\r\n", "\t"]


@pytest.fixture(scope="session")
def awkward_text():
    draw = random.Random(0)
    words = [draw.choice(WORDS) + draw.choice(GAPS) for _ in range(1500)]
    for run in ("=" * 701, " " * 450, "the" * 211, "\n" * 333):
        words.insert(draw.randrange(len(words)), run)
    return "".join(words)


@pytest.fixture(scope="session")
def backends(awkward_text):
    """In each, <s> is 0 and </s> is 1."""

    def trained(model, trainer, splitter=None, normalizer=None, single=None, pair=None, **options):
        backend = tokenizers.Tokenizer(model)
        backend.pre_tokenizer, backend.normalizer = splitter, normalizer
        special = ["<s>", "</s>", "<unk>", "<|endoftext|>"]
        backend.train_from_iterator(
            [awkward_text[:3000]],
            trainer(vocab_size=330, special_tokens=special, show_progress=False, **options),
        )
        if isinstance(splitter, pre_tokenizers.ByteLevel):
            backend.decoder = decoders.ByteLevel()
        if single:
            backend.post_processor = processors.TemplateProcessing(
                single=single, pair=pair, special_tokens=[("<s>", 0), ("</s>", 1)]
            )
        return backend

    return {
        "gpt2": trained(
            models.BPE(),
            trainers.BpeTrainer,
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        ),
        # It adds a space at the start, and merges across words and lines.
        "llama": trained(
            models.BPE(unk_token="<unk>"),
            trainers.BpeTrainer,
            normalizer=normalizers.Sequence(
                [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
            ),
            single="<s> $A",
        ),
        "t5": trained(
            models.Unigram(),
            trainers.UnigramTrainer,
            pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]),
            normalizers.NFKC(),
            single="$A </s>",
            unk_token="<unk>",
        ),
        "bert": trained(
            models.WordPiece(unk_token="<unk>"),
            trainers.WordPieceTrainer,
            pre_tokenizers.BertPreTokenizer(),
            normalizers.BertNormalizer(),
            single="<s> $A </s>",
            pair="<s> $A </s> $B:1 </s>:1",
        ),
    }


@pytest.fixture
def model(backends, tmp_path_factory):
    """`model(design)` is a folder with a config and a tokenizer, but no weights."""

    def model(design, eos="</s>", template=None, special=(), config=None):
        folder = write_config(tmp_path_factory.mktemp(design), config or {"model_type": "llama"})
        backend = tokenizers.Tokenizer.from_str(backends[design].to_str())
        backend.add_special_tokens(list(special))
        settings = {"bos_token": "<s>", "eos_token": eos, "chat_template": template}
        if design == "bert":
            settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        return write_tokenizer(folder, backend, GENERIC_TOKENIZER | settings)

    return model


@pytest.fixture
def prepare(tmp_path):
    """Does in this process what `python -m plait tokenize` does, to a file or a list of rows."""

    def prepare(folder, data, task="causal_lm", chats="questions", seq=None, **columns):
        path = write_rows(tmp_path / "a.jsonl", data) if isinstance(data, list) else data
        encoder, notes = Encoder(folder, Task(task), seq), Notes()
        output = prepare_file(path, encoder, Recognizer(Task(task), columns), Chats(chats), notes)
        records = [json.loads(line) for lines in output for line in lines.splitlines()]
        places = [record.pop("place", None) for record in records]
        return types.SimpleNamespace(
            records=records, places=places, forms=notes.forms, skipped=+notes.skipped
        )

    return prepare


@pytest.fixture
def seeded_in_own_folder(tmp_path, monkeypatch):
    import torch

    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
