"""From a file or a folder to the samples for a graph's input."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from qlab.data.arrays import read_arrays
from qlab.data.fitting import pixel_range
from qlab.data.streams import DataStream, open_stream
from qlab.graph import Graph, Tensor, check_graph
from qlab.records.data_readers import RESIZINGS, VALUE_KINDS, DataRequest
from qlab.runtime.inputs import is_stack
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import Array
from qlab.support.progress import progress
from qlab.support.storage import PathLike, as_path, read_file
from qlab.support.text import join_words

OPTIONS = ("pixels", "resize", "values", "key", "dtype", "header", "window", "windows")


def load_data(
    path: PathLike,
    graph: Graph,
    input_name: str | None = None,
    *,
    pixels: str | None = None,
    resize: str = "stretch",
    values: str | None = None,
    key: str | None = None,
    dtype: str | None = None,
    header: bool | None = None,
    window: int | None = None,
    windows: int | None = None,
) -> Any:
    """Read samples for a model, ready for `run`, `profile`, `compare` and `quantize`.

    It gives an array, or a dict of them if an .npz file names several of the model's inputs.
    Whatever has to be left out or changed gets a `DataWarning`.

    Args:
        path: An .npy, .npz, raw .bin, image, WAV, CSV or text file, or one that a plugin reads.
            Or a folder of such files, taken in the order of their names, subfolders included.
        graph: The model, which settles the shape and the type.
        input_name: Which input it is for, if the model has several.
        pixels: The real values of black and white, such as "-1..1" or "0..255". By default, an
            image is spread over the codes of an 8-bit input, and over 0..1 for any other.
        resize: "stretch" an image to the input's size, or "crop" its middle. Both are bilinear.
        values: Whether the file holds "real" values or "codes", for a quantized input. By default
            an array's type tells, a raw file holds codes, and a table or a sound real values.
        key: Which array of an .npz file to take, if several fit.
        dtype: The type of a raw file's values, if it is not the input's own.
        header: Whether a table's first row names the columns, if that row holds numbers.
        window: The tokens in each window of a text, for a language model. See `text_windows`.
        windows: The most windows to take. The default is all.
    """
    options = {name: value for name, value in locals().items() if name in OPTIONS}
    check_graph(graph)
    if input_name is None and len(graph.inputs) != 1:
        _check_has_names(path, graph)
        return {name: load_data(path, graph, name, **options) for name in graph.inputs}
    return read_whole(_open(path, graph, input_name, options))


def stream_data(
    path: PathLike, graph: Graph, input_name: str | None = None, **options: Any
) -> Iterable[Any]:
    """Do as `load_data` does, but read each file only when its samples are needed.

    `run`, `profile`, `compare`, `diff` and `quantize` take the result as their data, as often as
    you like. Memory does not grow with the number of files, and their sizes may differ where the
    input leaves them open.
    """
    check_graph(graph)
    for name in options:
        check_choice("option", name, OPTIONS)
    if input_name is None and len(graph.inputs) != 1:
        return [load_data(path, graph, **options)]
    return _open(path, graph, input_name, options)


def read_whole(stream: DataStream) -> Array:
    """Give all samples of a stream in one array, and take little more memory than that."""
    tensor, content = stream.request.tensor, bytearray()
    parts = _parts(stream)
    try:
        first_file, first = next(parts)
        kind, count = _with_batch_axis(first, tensor), 0
        for file, array in parts:
            if not count:
                content += kind.tobytes()
                count = len(kind)
            part = _with_batch_axis(array, tensor)
            if (part.dtype, part.shape[1:]) != (kind.dtype, kind.shape[1:]):
                raise Error(
                    f"{file} gives {part.dtype} {part.shape}, but {first_file} gives {kind.dtype} "
                    f"{kind.shape}. They make no single array, so use qlab.stream_data."
                )
            content += part.tobytes()  # it grows in place, where joining arrays would copy them all
            count += len(part)
    except MemoryError:
        raise Error(f"{stream.path} does not fit the memory. Use qlab.stream_data.") from None
    if not count:
        return kind if stream.path.is_dir() else first
    return np.frombuffer(content, kind.dtype).reshape(count, *kind.shape[1:])


def _parts(stream: DataStream) -> Iterator[tuple[Path, Array]]:
    with progress("Reading", len(stream.files), " files") as advance:
        yield from stream.by_file(advance)


def _open(path: PathLike, graph: Graph, name: str | None, options: dict[str, Any]) -> DataStream:
    check_choice("input", name := name or graph.inputs[0], graph.inputs)
    request = DataRequest(graph.tensors[name], language=graph.language, **options)
    check_choice("resize setting", request.resize, RESIZINGS)
    pixel_range(request.pixels)
    if request.values is not None:
        check_choice("values setting", request.values, VALUE_KINDS)
    if request.header not in (None, True, False):
        raise Error(f"header must be True or False, not {request.header!r}.")
    return open_stream(as_path(path), request)


def _check_has_names(path: PathLike, graph: Graph) -> None:
    is_npz = as_path(path).is_file() and read_file(path, 2) == b"PK"
    if not (graph.inputs and is_npz and set(graph.inputs) <= set(read_arrays(path))):
        names = join_words(map(repr, graph.inputs)) or "none"
        raise Error(
            f"The model's inputs are {names}. Give an .npz file with those names, or load a file "
            "for each with input_name=."
        )


def _with_batch_axis(array: Array, tensor: Tensor) -> Array:
    shape = tensor.shape or ()
    has_one = shape[:1] in ((1,), (None,)) and array.ndim == len(shape)
    return array if has_one or is_stack(tensor, array.shape) else array[np.newaxis]
