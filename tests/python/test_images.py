"""Images as the engine's cache holds them."""

import json

import numpy as np
import pytest
from PIL import Image

import pictures
from harness import write_config
from plait.errors import InputError
from plait.images import Preparation


def preparation(folder, processor, colors=3):
    write_config(folder, {"model_type": "vit"})
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return Preparation(folder, colors)


DIVIDING_TWICE = {"image_processor_type": "EfficientNetImageProcessor", "size": 12}
CROPPING_BEYOND = pictures.CLIP | {"size": {"shortest_edge": 10}, "crop_size": 16}


@pytest.mark.parametrize(
    "processor",
    [pictures.CROPPING, pictures.STRETCHING, pictures.CLIP, DIVIDING_TWICE, CROPPING_BEYOND],
)
def test_bytes_scaled_and_shifted_are_the_processors_pixels(tmp_path, processor):
    prepare = preparation(tmp_path, processor)
    height, width, scale, shift = prepare.measure()
    path = pictures.write_image(tmp_path / "a.png", 1)
    stored = np.frombuffer(prepare.decode(path), np.uint8).reshape(height, width, 3)
    expected = pictures.pixels_of(tmp_path, [path])[0].permute(1, 2, 0)
    np.testing.assert_allclose(stored * scale + shift, expected, atol=1e-6)


def test_every_kind_of_image_gives_what_a_viewer_shows(tmp_path):
    prepare = preparation(tmp_path, pictures.STRETCHING)
    grey = np.random.default_rng(0).integers(0, 256, (14, 8), dtype=np.uint8)
    plain = Image.fromarray(grey)
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6

    for name, image, options in [
        ("grey.png", plain, {}),
        ("palette.gif", plain.convert("P"), {}),
        ("alpha.png", plain.convert("RGBA"), {}),
        ("ink.tif", plain.convert("CMYK"), {}),
        ("deep.png", Image.fromarray(grey.astype(np.uint16) * 257), {}),
        ("shallow.png", Image.fromarray(grey.astype(np.uint16)), {}),
        ("wide.tif", Image.fromarray(grey.astype(np.int32)), {}),
        ("turned.png", plain.rotate(90, expand=True), {"exif": on_its_side}),
    ]:
        image.save(tmp_path / name, **options)
        assert prepare.decode(tmp_path / name) == grey.repeat(3).tobytes(), name


def test_a_size_that_only_some_images_get_is_refused(tmp_path):
    prepare = preparation(
        tmp_path, {"image_processor_type": "GLPNImageProcessor", "size_divisor": 22}
    )
    assert prepare.measure()[:2] == (22, 22)
    Image.new("RGB", (50, 30)).save(tmp_path / "wide.png")
    with pytest.raises(InputError, match=r"one size, as .*wide\.png shows"):
        prepare.decode(tmp_path / "wide.png")


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_an_image_that_would_become_plain_is_refused(tmp_path, mode):
    ink = Image.new("RGBA", (4, 4))
    ink.putpixel((1, 1), (0, 0, 0, 255))
    ink.convert(mode).save(tmp_path / "ink.png")
    with pytest.raises(InputError, match="only in its transparency"):
        preparation(tmp_path, pictures.STRETCHING).decode(tmp_path / "ink.png")


def test_broken_images_are_named(tmp_path):
    prepare = preparation(tmp_path, pictures.STRETCHING)
    whole = pictures.write_image(tmp_path / "a.png", 0).read_bytes()
    for contents, cause in [(b"", "no format"), (b"<html>", "no format"), (whole[:99], "trunc")]:
        (tmp_path / "a.png").write_bytes(contents)
        with pytest.raises(InputError, match=rf"a\.png is broken \(.*{cause}"):
            prepare.decode(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("changes", "colors", "fault"),
    [
        ({"do_resize": False}, 3, "does not give all images one size"),
        ({"size": {"shortest_edge": 9}}, 3, "does not give all images one size"),
        ({"image_mean": [0.5] * 3}, 1, "fails on a 1-color image"),
        ({"do_convert_rgb": True}, 1, "makes 3 colors"),
        ({"do_pad": True, "pad_size": {"height": 20, "width": 20}}, 3, "does more than"),
        ({"size": {"depth": 3}}, 3, "cannot be opened"),
    ],
)
def test_a_processor_that_the_cache_cannot_stand_for_is_refused(tmp_path, changes, colors, fault):
    with pytest.raises(InputError, match=fault):
        preparation(tmp_path, pictures.STRETCHING | changes, colors).measure()
