"""From a file or a folder to the samples for a graph's input."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qlab.bars import progress
from qlab.data.arrays import ARRAY_STARTS, RAW_SUFFIXES, read_arrays
from qlab.data.images import IMAGE_SUFFIXES, read_image
from qlab.data.tables import read_table
from qlab.errors import Error, check_choice
from qlab.frozen import Array
from qlab.graph import Graph, Tensor, check_graph
from qlab.quant import code_range, is_integer, representable_range
from qlab.runtime.inputs import fits_input
from qlab.storage import PathLike, as_path, read_file
from qlab.text import counted, join_words

VALUE_KINDS = ("real", "codes")
_IN_FOLDERS = (*IMAGE_SUFFIXES, *RAW_SUFFIXES, ".npy")
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def load_data(
    path: PathLike,
    graph: Graph,
    input_name: str | None = None,
    *,
    pixels: str | None = None,
    resize: str = "stretch",
    values: str | None = None,
) -> Any:
    """Read samples for a model, ready for `run`, `profile`, `compare` and `quantize`.

    It gives an array, or a dict of them if an .npz file names several of the model's inputs.

    Args:
        path: An .npy, .npz, raw .bin, image, CSV or text file. Or a folder of images, .npy or .bin
            files, which are taken in the order of their names, subfolders included.
        graph: The model, which settles the shape and the type.
        input_name: Which input it is for, if the model has several.
        pixels: The real values of black and white, such as "-1..1" or "0..255". By default, pixels
            are spread over the codes of an 8-bit input, and over 0..1 for any other.
        resize: "stretch" an image to the input's size, or "crop" its middle. Both are bilinear.
        values: Whether a raw file or a table holds "real" values or "codes", for a quantized input.
            By default a raw file has the input's own type, and a table real values.
    """
    check_graph(graph)
    if values is not None:
        check_choice("values setting", values, VALUE_KINDS)
    if input_name is None and len(graph.inputs) != 1:
        return _by_name(path, graph)
    check_choice("input", name := input_name or graph.inputs[0], graph.inputs)
    tensor, options = graph.tensors[name], (pixels, resize, values)
    if not as_path(path).is_dir():
        return _read(as_path(path), tensor, *options)

    files, parts = files_in(as_path(path)), []
    with progress("Reading", len(files), " files") as advance:
        for file in files:
            parts.append(_with_batch_axis(_read(file, tensor, *options), tensor))
            if (parts[-1].dtype, parts[-1].shape[1:]) != (parts[0].dtype, parts[0].shape[1:]):
                found = [f"{part.dtype} {part.shape}" for part in (parts[-1], parts[0])]
                raise Error(f"{file} gives {found[0]}, but {files[0]} gives {found[1]}.")
            advance(1)
    return np.concatenate(parts)


def files_in(folder: Path) -> list[Path]:
    """Give a folder's sample files. A number in a name counts as one, so 2 comes before 10."""
    files = [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _IN_FOLDERS and not file.is_dir()
        if not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise Error(f"The folder {folder} holds no image, .npy or .bin file.")
    return sorted(
        files,
        key=lambda file: [re.sub(r"\d+", lambda n: n[0].zfill(20), part) for part in file.parts],
    )


def _by_name(path: PathLike, graph: Graph) -> dict[str, Array]:
    is_npz = as_path(path).is_file() and read_file(path, 2) == b"PK"
    arrays = read_arrays(path) if is_npz else {}
    if not graph.inputs or not set(graph.inputs) <= set(arrays):
        names = join_words(map(repr, graph.inputs)) or "none"
        raise Error(
            f"The model's inputs are {names}. Give an .npz file with those names, or load a file "
            "for each with input_name=."
        )
    return {name: arrays[name] for name in graph.inputs}


def _read(file: Path, tensor: Tensor, pixels: str | None, resize: str, values: str | None) -> Array:
    suffix = file.suffix.lower()
    start = read_file(file, 8) if file.is_file() else b""  # a pipe can be read only once
    if suffix in RAW_SUFFIXES and not start.startswith(ARRAY_STARTS[0]):
        return _from_bytes(file, tensor, values)
    if start.startswith(_PICKLES):
        raise Error(f"{file} is a pickle, which could run any code. Save it with numpy.save.")
    if start.startswith(ARRAY_STARTS) or suffix in (".npy", ".npz"):
        return _pick(read_arrays(file), tensor, file)
    if suffix in IMAGE_SUFFIXES:
        return read_image(file, tensor, pixels, resize)
    return _from_table(file, tensor, values)


def _pick(arrays: Mapping[str, Array], tensor: Tensor, file: Path) -> Array:
    """Give the array of the input's name, or the only one that fits: the images beside labels."""
    if tensor.name in arrays:
        return arrays[tensor.name]
    fitting = [array for array in arrays.values() if fits_input(tensor, array.shape)]
    for candidates in (list(arrays.values()), fitting):
        if len(candidates) == 1:
            return candidates[0]
    found = join_words(f"{key!r} {array.shape}" for key, array in arrays.items())
    raise Error(
        f"{file} holds {found}, and {'several' if fitting else 'none'} of them could be the input "
        f"of shape {tensor.shape}. Save the right one alone, or as {tensor.name!r}."
    )


def _sample_shape(tensor: Tensor) -> tuple[int, ...] | None:
    """Give the shape of one sample, if only the batch size may be unknown."""
    if tensor.shape is None or None in tensor.shape[1:] or tensor.shape == (None,):
        return None
    return tuple(1 if size is None else size for size in tensor.shape)


def _with_batch_axis(array: Array, tensor: Tensor) -> Array:
    has_one = bool(tensor.shape) and (tensor.shape or (0,))[0] in (1, None)
    return array if has_one and array.ndim == len(tensor.shape or ()) else array[np.newaxis]


def _as_samples(flat: Array, tensor: Tensor, source: str) -> Array:
    if (shape := _sample_shape(tensor)) is None:
        if tensor.shape is not None and tensor.shape.count(None) == 1:
            sizes = [-1 if size is None else size for size in tensor.shape]
            if flat.size and not flat.size % max(-math.prod(sizes), 1):
                return flat.reshape(sizes)
        raise Error(f"{source}, and the input's shape {tensor.shape} is open. Use an .npy file.")
    if not flat.size or flat.size % max(size := math.prod(shape), 1):
        raise Error(
            f"{source}, but a sample of {tensor.name!r} has {counted(math.prod(shape), 'value')}."
        )
    samples = flat.reshape(flat.size // max(size, 1), *shape)
    if shape[:1] == (1,):
        return samples[:, 0]
    return samples[0, ...] if len(samples) == 1 else samples


def _from_bytes(file: Path, tensor: Tensor, values: str | None) -> Array:
    content, is_real = read_file(file), values == "real" and tensor.is_quantized
    dtype = np.dtype(np.float32 if is_real or tensor.dtype is None else tensor.dtype)
    if len(content) % dtype.itemsize or dtype.hasobject:
        raise Error(f"{file} has {counted(len(content), 'byte')}, which are no {dtype} values.")
    if values is None and tensor.is_quantized and _looks_like_float32(content, tensor):
        raise Error(
            f"{file} may hold float32 real values, or {tensor.type_name} codes. "
            "Say which, with values='real' or 'codes' (--values on the command line)."
        )
    flat = np.frombuffer(content, dtype.newbyteorder("<"))
    return _as_samples(flat, tensor, f"{file} has {counted(flat.size, f'{dtype} value')}")


def _looks_like_float32(content: bytes, tensor: Tensor) -> bool:
    """Codes that are read as floats jump over dozens of orders of magnitude, or are constant."""
    size = math.prod(_sample_shape(tensor) or ())
    if len(content) < 16 or len(content) % (4 * max(size, 1)) or len(set(content)) < 3:
        return False
    sizes = np.abs(np.frombuffer(content, "<f4"))
    with np.errstate(invalid="ignore"):
        return bool(((sizes == 0) | ((sizes > 1e-10) & (sizes < 1e6))).all())


def _from_table(file: Path, tensor: Tensor, values: str | None) -> Array:
    shape = _sample_shape(tensor)
    table = read_table(file, None if shape is None else math.prod(shape))
    rows, columns = table.shape
    source = f"{file} has {counted(rows, 'row')} of {counted(columns, 'number')}"
    # A row is a sample, a row of one, or one of a list of values. Any other would cut across them.
    if shape is not None and rows > 1:
        widths = {math.prod(shape[axis:]) for axis in range(len(shape) + 1)}
        if columns not in widths:
            extra = " Is a column a label or an index?" * (columns == math.prod(shape) + 1)
            raise Error(f"{source}, but a sample of {tensor.name!r} has the shape {shape}.{extra}")
    return _as_samples(_typed(table.ravel(), tensor, values, file), tensor, source)


def _typed(numbers: Array, tensor: Tensor, values: str | None, file: Path) -> Array:
    """Give a table's numbers as floats, or as integers where that is what they are."""
    if tensor.type_name == "bool" and np.isin(numbers, (0, 1)).all():
        return numbers.astype(bool)
    if not is_integer(tensor.dtype) or (tensor.is_quantized and values == "real"):
        return numbers
    low, high = code_range(tensor.type_name)
    fits = (numbers == np.rint(numbers)) & (low <= numbers) & (numbers <= high)
    if tensor.quant and values is None:
        lowest, highest = representable_range(tensor.quant, tensor.type_name)
        if fits.all() and (numbers.min() < lowest - 1 or numbers.max() > highest + 1):
            raise Error(
                f"{file} holds whole numbers beyond the input's real range, {lowest:.4g} to "
                f"{highest:.4g}, so they may be codes. Say which they are, with values='real' or "
                "'codes' (--values on the command line)."
            )
        return numbers
    if not fits.all():
        raise Error(f"{file} holds {numbers[~fits][0]:g}, which is no {tensor.type_name} value.")
    return numbers.astype(tensor.dtype)
