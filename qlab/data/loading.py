"""From a file or a folder to the samples for a graph's input."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qlab.bars import progress
from qlab.data.arrays import ARRAY_STARTS, RAW_SUFFIXES, read_arrays
from qlab.data.images import IMAGE_SUFFIXES, read_image
from qlab.data.shapeless import samples_from_bytes, samples_from_table
from qlab.errors import Error, check_choice
from qlab.frozen import Array
from qlab.graph import Graph, Tensor, check_graph
from qlab.runtime.inputs import fits_input
from qlab.storage import PathLike, as_path, read_file
from qlab.text import join_words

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
        return samples_from_bytes(file, tensor, values)
    if start.startswith(_PICKLES):
        raise Error(f"{file} is a pickle, which could run any code. Save it with numpy.save.")
    if start.startswith(ARRAY_STARTS) or suffix in (".npy", ".npz"):
        return _pick(read_arrays(file), tensor, file)
    if suffix in IMAGE_SUFFIXES:
        return read_image(file, tensor, pixels, resize)
    return samples_from_table(file, tensor, values)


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


def _with_batch_axis(array: Array, tensor: Tensor) -> Array:
    has_one = (tensor.shape or ())[:1] in ((1,), (None,))
    return array if has_one and array.ndim == len(tensor.shape or ()) else array[np.newaxis]
