"""Turning an image file into one sample for an input."""

import re
import warnings
from io import BytesIO

import numpy as np

from qlab.errors import Error, check_choice
from qlab.frozen import Array
from qlab.graph import Tensor
from qlab.storage import PathLike, read_file

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
RESIZINGS = ("stretch", "crop")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # none of them runs a program
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_image(path: PathLike, tensor: Tensor, pixels: str | None, resize: str) -> Array:
    """Give an image in an input's size, channels and layout, with a batch axis if it has one."""
    check_choice("resize setting", resize, RESIZINGS)
    shape = tensor.shape or ()
    sizes = shape[1:] if len(shape) == 4 or (len(shape) == 3 and shape[0] in (1, None)) else shape
    channels_first = len(sizes) == 3 and sizes[2] not in _MODES and sizes[0] in _MODES
    ordered = (*sizes[1:], sizes[0]) if channels_first else (*sizes, 1)[:3]
    if len(sizes) not in (2, 3) or ordered[2] not in _MODES:
        raise Error(f"{path} is an image, but the input {tensor.name!r} is {tensor.describe()}.")
    height, width, channels = ordered
    levels = _decoded(path, (width, height), _MODES[channels or 3], resize)
    levels = levels.reshape(*levels.shape[:2], -1)
    if channels_first:
        levels = np.moveaxis(levels, 2, 0)
    sample = levels if len(sizes) == 3 else levels[..., 0]
    return _scaled(sample[np.newaxis] if len(sizes) < len(shape) else sample, tensor, pixels)


def describe_images(tensor: Tensor, pixels: str | None, resize: str) -> str:
    """Say in a sentence what is done to images for this input."""
    fitted = "stretched" if resize == "stretch" else "cropped in the middle and scaled"
    if pixels is None and _takes_bytes(tensor):
        values = f"spread over the {tensor.type_name} codes"
    else:
        values = "scaled to real values from {:g} to {:g}".format(*_pixel_range(pixels))
    return f"Images are {fitted} to fit {list(tensor.shape or ())}, and their pixels {values}."


def _decoded(path: PathLike, size: tuple[int | None, int | None], mode: str, resize: str) -> Array:
    """Give levels from 0 to 255."""
    from PIL import Image, ImageOps  # only now, so that `import qlab` stays quick

    content = read_file(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = ImageOps.exif_transpose(Image.open(BytesIO(content), formats=_FORMATS))
        if image.mode == "F":
            raise ValueError("its pixels are floats, with no fixed white")
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip to 8 and not scale
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        image = image.convert("RGBA").convert(mode) if image.mode == "P" else image.convert(mode)
    except Exception as problem:  # each of Pillow's decoders has errors of its own
        reason = "it is damaged, or of an unknown kind" if "BytesIO" in str(problem) else problem
        raise Error(f"Cannot read the image {path}: {reason}.") from None
    wanted = (size[0] or image.width, size[1] or image.height)
    if resize == "crop":
        return np.asarray(ImageOps.fit(image, wanted, Image.Resampling.BILINEAR))
    return np.asarray(image.resize(wanted, Image.Resampling.BILINEAR))


def _takes_bytes(tensor: Tensor) -> bool:
    return tensor.type_name in ("int8", "uint8")


def _scaled(levels: Array, tensor: Tensor, pixels: str | None) -> Array:
    if pixels is None and _takes_bytes(tensor):
        return (levels.astype(np.int16) - 128 * (tensor.type_name == "int8")).astype(tensor.dtype)
    low, high = _pixel_range(pixels)
    return np.asarray(low + levels * (high - low) / 255, np.float32)


def _pixel_range(pixels: str | None) -> tuple[float, float]:
    number = r"(-?\d+(?:\.\d+)?)"
    if not (found := re.fullmatch(rf"{number}\.\.{number}", str(pixels or "0..1"))):
        raise Error(f"pixels gives the values of black and white, as in '-1..1', not {pixels!r}.")
    return float(found[1]), float(found[2])
