"""Decodes images and sizes them with a model's own image processor, for the engine's cache.

They stay bytes, a quarter of the size of a model's inputs. The engine does the rest of the
processor's work, which is to scale and shift each color.
"""

import functools
import logging
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from plait.errors import InputError
from plait.progress import with_progress
from plait.workers import map_on_all_cores

Array = np.ndarray[Any, Any]

IMAGES_IN_A_TASK = 32


class Format(NamedTuple):
    height: int
    width: int
    scale: list[float]  # for each color, a model's input is scale * byte + shift
    shift: list[float]


class Preparation:
    def __init__(self, folder: Path, colors: int) -> None:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        logging.getLogger("transformers").setLevel(logging.ERROR)  # or it recommends torchvision
        self.colors = colors
        self.mode = "L" if colors == 1 else "RGB"
        try:
            self.processor: Any = AutoImageProcessor.from_pretrained(  # type: ignore[no-untyped-call]
                folder, backend="pil", trust_remote_code=False, local_files_only=True
            )
        except Exception as error:  # transformers raises nothing more specific
            raise self._refusal(f"cannot be opened ({error})") from error

    def measure(self) -> Format:
        """Tries the processor on a few images, so that no setting of it can go unnoticed."""
        noise = np.random.default_rng(0).bytes(3 * 40 * 24)
        probes = [Image.frombytes(self.mode, size, noise) for size in ((40, 24), (24, 40))]
        plain = [Image.new(self.mode, (32, 32), color) for color in ("black", "white")]
        try:
            black, white = (_centre_of(self._process(image)) for image in plain)
            inputs = [self._process(probe) for probe in probes]
            stored = [self.bytes_of(probe) for probe in probes]
        except Exception as error:
            raise self._refusal(f"fails on a {self.colors}-color image ({error})") from error

        if inputs[0].shape != inputs[1].shape:
            raise self._refusal("does not give all images one size")
        height, width, colors = inputs[0].shape
        if colors != self.colors:
            raise self._refusal(f"makes {colors} colors, and the model reads {self.colors}")
        scale = (white - black) / 255
        if not np.allclose(scale * np.stack(stored) + black, inputs, rtol=1e-5, atol=1e-5):
            raise self._refusal("does more than to resize, crop, rescale and normalize")
        return Format(height, width, scale.tolist(), black.tolist())

    def bytes_of(self, image: Image.Image) -> Array:
        scalings = ["do_rescale", "do_normalize", "include_top"]  # the last is EfficientNet's
        off = {name: False for name in scalings if hasattr(self.processor, name)}
        return self._process(image, **off).astype(np.uint8)

    @functools.cached_property
    def _shape(self) -> tuple[int, int, int]:
        height, width, *_ = self.measure()
        return height, width, self.colors

    def decode(self, path: str) -> bytes:
        try:
            with Image.open(path) as image:
                upright = ImageOps.exif_transpose(image)
                pixels = self.bytes_of(_in_eight_bits(upright).convert(self.mode))
        except Exception as error:  # each of Pillow's decoders has errors of its own
            known = isinstance(error, UnidentifiedImageError)
            cause = "it is in no format that Pillow knows" if known else error
            raise InputError(f"the image {path} is broken ({cause}); mend or remove it") from error
        if pixels.shape != self._shape:
            raise self._refusal(f"does not give all images one size, as {path} shows")
        return pixels.tobytes()

    def _process(self, image: Image.Image, **settings: bool) -> Array:
        """[height, width, color]"""
        (pixels,) = self.processor(image, **settings)["pixel_values"]
        return np.asarray(pixels).transpose(1, 2, 0)

    def _refusal(self, fault: str) -> InputError:
        return InputError(f"the model's image processor {fault}; mend its preprocessor_config.json")


def append_images(preparation: Preparation, listing: Path, out: Path) -> None:
    """`listing` has a zero byte after each path, and is deleted."""
    paths = [os.fsdecode(path) for path in listing.read_bytes().split(b"\0")[:-1]]
    listing.unlink()
    warnings.filterwarnings("ignore", module="PIL")  # of palettes and metadata, for each image

    def decode(first: int) -> bytes:
        return b"".join(map(preparation.decode, paths[first : first + IMAGES_IN_A_TASK]))

    whole = len(paths) * len(preparation.decode(paths[0]))
    pixels = map_on_all_cores(decode, range(0, len(paths), IMAGES_IN_A_TASK))
    try:
        with out.open("ab") as file:
            file.writelines(with_progress(pixels, lambda: min(file.tell() / whole, 1)))
    except OSError as error:
        raise InputError(
            f"cannot write {out}: {error.strerror}; set PLAIT_CACHE to a folder with more room"
        ) from error


def _centre_of(pixels: Array) -> Array:
    """A corner may be padding."""
    height, width, _ = pixels.shape
    return np.asarray(pixels[height // 2, width // 2], dtype=float)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip a deeper image to white."""
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, of no known range")
    if image.mode in ("RGBA", "LA", "P", "PA") and image.has_transparency_data:
        *colors, alpha = (len(set(band.getextrema())) for band in image.convert("RGBA").split())
        if alpha > max(colors):
            raise ValueError("its picture lies only in its transparency, which is dropped")
    if not image.mode.startswith("I"):
        return image

    pixels = np.asarray(image)
    if pixels.min() < 0 or pixels.max() > 0xFFFF:
        raise ValueError("its pixels need more than 16 bits, and have no known range")
    return Image.fromarray((pixels >> 8 if pixels.max() > 0xFF else pixels).astype(np.uint8))
