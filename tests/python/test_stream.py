import io

import pytest

from plait.stream import encode_stream


@pytest.mark.parametrize("design", ["gpt2", "llama", "t5", "bert"])
@pytest.mark.parametrize(("window", "overlap"), [(301, 128), (997, 201), (10**6, 1024)])
def test_pieces_equal_the_whole(backends, awkward_text, design, window, overlap):
    backend = backends[design]
    for text in (awkward_text, awkward_text[:window], awkward_text[: window + 1], ""):
        pieces = encode_stream(backend, io.StringIO(text, newline=""), window, overlap)
        ids = [token for piece in pieces for token in piece]
        assert ids == backend.encode(text, add_special_tokens=False).ids


def test_reads_only_a_little_ahead(backends):
    text = io.StringIO("the cat sat " * 10_000)
    assert next(encode_stream(backends["gpt2"], text, 301, 128))
    assert text.tell() < 5000
