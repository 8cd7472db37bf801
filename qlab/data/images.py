"""Turning an image file into samples for an input, one for each page or frame."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qlab.data.fitting import check_sample_size, pixel_range, scaled_pixels, takes_bytes
from qlab.data.raw import RAW_SUFFIXES
from qlab.data.tables import TABLE_SUFFIXES
from qlab.graph import Tensor
from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.limits import current_limits
from qlab.support.storage import read_file

if TYPE_CHECKING:  # Pillow is imported where it is used, so that `import qlab` stays quick
    from PIL.Image import Image as Picture

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Pillow would start Ghostscript for the first two, and has no decoder of its own for the rest.
_LEFT_OUT = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
# Raw values could start like one of the other formats by chance.
_UNMISTAKABLE = ("GIF", "JPEG", "PNG", "WEBP")
_ONE_PICTURE = ("MPO", "PSD")  # their further frames are previews, depth maps or layers


def _formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in Image.ID if name not in _LEFT_OUT]


def _is_image(file: Path, start: bytes) -> bool:
    """Ask Pillow. A file that is named like an image counts too, so that its damage is reported."""
    from PIL import Image

    suffix, formats = file.suffix.lower(), _formats()
    if Image.registered_extensions().get(suffix) in formats:
        return True
    if suffix in TABLE_SUFFIXES or not start:  # a header such as "P1" also starts a bitmap
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            Image.open(file, formats=_UNMISTAKABLE if suffix in RAW_SUFFIXES else formats).close()
    except Exception as problem:  # each of Pillow's decoders has errors of its own
        return isinstance(problem, Image.DecompressionBombError)
    return True


def read_image(file: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    """Give each page in the input's size, channels and layout, with a batch axis if it has one."""
    tensor = request.tensor
    shape = tensor.shape or ()
    if len(shape) == 2 and shape[0] in (1, None) and shape[1]:
        yield from _flattened(file, request, warn)
        return
    sizes = shape[1:] if len(shape) == 4 or (len(shape) == 3 and shape[0] in (1, None)) else shape
    channels_first = len(sizes) == 3 and sizes[2] not in _MODES and sizes[0] in _MODES
    ordered = (*sizes[1:], sizes[0]) if channels_first else (*sizes, 1)[:3]
    if len(sizes) not in (2, 3) or (ordered[2] or 3) not in _MODES:
        raise _misfit(file, tensor)
    height, width, channels = ordered
    check_sample_size(tensor)
    for page in _pages(file, request, channels or 3, warn):
        levels = _resized(page, (width or page.width, height or page.height), request.resize)
        levels = _with_channels(levels, channels or 3)
        if channels_first:
            levels = np.moveaxis(levels, 2, 0)
        sample = levels if len(sizes) == 3 else levels[..., 0]
        sample = sample[np.newaxis] if len(sizes) < len(shape) else sample
        yield scaled_pixels(sample, tensor, request.pixels)


def _describe(file: Path, request: DataRequest) -> str:
    tensor = request.tensor
    fitted = "stretched" if request.resize == "stretch" else "cropped in the middle and scaled"
    if request.pixels is None and takes_bytes(tensor):
        values = f"spread over the {tensor.type_name} codes"
    else:
        values = "scaled to real values from {:g} to {:g}".format(*pixel_range(request.pixels))
    return (
        f"Images are {fitted} to fit {list(tensor.shape or ())}, and their pixels {values}. "
        "See --pixels and --resize."
    )


def _flattened(file: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    """Give grey pixels row after row. Such an input does not say what to resize them to."""
    for page in _pages(file, request, 1, warn):
        levels = np.asarray(page).reshape(1, -1)
        if levels.shape[1:] != (request.tensor.shape or ())[1:]:
            raise _misfit(file, request.tensor, f" of {page.width} x {page.height} pixels")
        yield scaled_pixels(levels, request.tensor, request.pixels)


def _misfit(file: Path, tensor: Tensor, size: str = "") -> Error:
    return Error(
        f"{file} is an image{size}, but the input {tensor.name!r} is {tensor.describe()}. "
        "Prepare the samples as in training, and save them with numpy.save."
    )


def _pages(file: Path, request: DataRequest, channels: int, warn: Warn) -> Iterator["Picture"]:
    """Give each page upright, with levels from 0 to 255. Those of a deep image are floats."""
    from PIL import Image, ImageOps

    content, remarks = read_file(file), list[str]()
    try:
        with _noting_damage(remarks):
            image = Image.open(BytesIO(content), formats=_formats())
            count = getattr(image, "n_frames", 1)
        if count > 1 and image.format in _ONE_PICTURE:
            count = 1
            remarks.append("holds previews or layers too. Only its main picture is read.")
        for index in range(count):
            with _noting_damage(remarks):
                if index:
                    image.seek(index)
                _check_size(image.height, image.width, count)
                if _loses_depth(image):
                    remarks.append("has colours of 16 bits, of which Pillow reads the upper 8.")
                upright: Any = ImageOps.exif_transpose(image)
            if upright.mode == "F" or upright.mode.startswith("I"):
                yield _deep(upright, image.format, request, remarks)
            else:
                yield _converted(upright, _MODES[channels], remarks)
    except Exception as problem:  # each of Pillow's decoders has errors of its own
        reason = "it is damaged, or of an unknown kind" if "BytesIO" in str(problem) else problem
        raise Error(f"Cannot read the image {file}: {str(reason).rstrip('.')}.") from None
    for remark in remarks:
        warn(remark)


@contextmanager
def _noting_damage(remarks: list[str]) -> Iterator[None]:
    """Turn Pillow's warnings, which name no file, into a remark."""
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    remarks += [f"may be damaged. Pillow says: {each.message}" for each in caught[:1]]


def _check_size(height: int, width: int, pages: int) -> None:
    """A few bytes can stand for a page of any size."""
    from PIL import Image

    if (pixels := height * width) > (Image.MAX_IMAGE_PIXELS or np.inf):
        raise Error(f"it has more than {Image.MAX_IMAGE_PIXELS:,} pixels")
    current_limits().check_array((height, width), 4, "a page in RGBA")
    current_limits().check("file_bytes", pixels * pages, "The number of pixels on all its pages")


def _loses_depth(image: Any) -> bool:
    """Tell whether Pillow will cut 16-bit colours to 8 bits. Only its decoder's settings say so."""
    settings = [tile[3] for tile in getattr(image, "tile", None) or ()]
    is_deep = any(f";16{order}" in str(settings) for order in "BLN")
    if image.format == "PPM":
        is_deep = any(isinstance(each, tuple) and each[-1] > 255 for each in settings)
    return is_deep and not image.mode.startswith(("I", "F"))


def _deep(
    image: "Picture", kind: str | None, request: DataRequest, remarks: list[str]
) -> "Picture":
    """Scale grey levels of more than 8 bits, which Pillow's `convert` would clip."""
    from PIL import Image

    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(
            f"its pixels run from {values.min():g} to {values.max():g}, with no fixed white. "
            "Scale them as in training, and save them with numpy.save"
        )
    if image.mode == "I" and kind not in ("PNG", "PPM"):
        remarks.append("has integer pixels with no fixed white. 65,535 is taken for it.")
    if image.has_transparency_data:
        remarks.append("has a transparent level of grey, which is read like any other.")
    levels = (values.astype(np.float64) * 255 / white).astype(np.float32)
    if request.pixels is None and takes_bytes(request.tensor) and (levels % 1).any():
        remarks.append("has more than 8 bits of depth, and is rounded to the input's 256 codes.")
    return Image.fromarray(levels)


def _converted(image: "Picture", mode: str, remarks: list[str]) -> "Picture":
    """Give an image of any 8-bit mode, such as a palette or CMYK, in the input's."""
    if mode == "RGBA":
        return image.convert(mode)
    if image.has_transparency_data:
        image = _on_a_background(image.convert("RGBA"), remarks)
    if mode == "L" and image.mode not in ("1", "L"):
        image = image.convert("RGB")
        if ((colours := np.asarray(image)) != colours[..., :1]).any():
            remarks.append("is in colour, and the input has one channel. It is turned to grey.")
    return image.convert(mode)


def _on_a_background(image: "Picture", remarks: list[str]) -> "Picture":
    """Put an RGBA image on white, as a viewer would, or on black if all that shows is white.

    Simply dropping alpha would expose the colours of transparent pixels, which are arbitrary.
    """
    from PIL import Image

    values = np.asarray(image)
    if values[..., 3].min() == 255:
        return image
    colour = "black" if (values[values[..., 3] > 0, :3] == 255).all() else "white"
    remarks.append(f"is partly transparent, and the input has no alpha. It is put on {colour}.")
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def _resized(image: "Picture", size: tuple[int, int], resize: str) -> Array:
    from PIL import Image, ImageOps

    if resize == "crop":
        return np.asarray(ImageOps.fit(image, size, Image.Resampling.BILINEAR))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))


def _with_channels(levels: Array, channels: int) -> Array:
    """Give grey levels an axis of channels, of which a fourth is opaque alpha."""
    if levels.ndim == 3:
        return levels
    return np.stack([levels, levels, levels, np.full_like(levels, 255)][:channels], axis=2)


READER = DataReader("image", _is_image, read_image, _describe)
