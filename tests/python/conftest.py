"""Small tokenizers of each common design, trained on the spot."""

import random

import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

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
