"""The forms in which frameworks hand data over: loaders, generators, pairs with labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qlab.graph import Graph, Shape
from qlab.runtime.inputs import fits_input
from qlab.runtime.text_data import is_text, text_windows
from qlab.support.errors import Error, warn_about_data
from qlab.support.text import counted, join_words

_LABEL_KEYS = ("label", "labels")


def is_stream(graph: Graph, data: Any) -> bool:
    """Tell whether `data` is batches that come one after another, and not one value."""
    if is_text(graph, data):
        return True
    if isinstance(data, list | tuple):  # nested lists of numbers are one array
        return all(map(_holds_arrays, data)) and not _is_one_batch(graph, data)
    if isinstance(data, Mapping | str | bytes) or hasattr(data, "__array__"):
        return False
    return isinstance(data, Iterable) or callable(data) or _can_be_indexed(data)


def parts_of(graph: Graph, data: Any) -> Iterator[Any]:
    """Give each batch of `data` as an array or a dict of arrays, without its labels.

    A function is called, as TensorFlow's converter calls its `representative_dataset`. Text for a
    language model comes one window at a time.
    """
    for part in _parts(graph, data):
        if is_text(graph, part):
            for text in part if isinstance(part, list | tuple) else [part]:
                yield from text_windows(graph, text)[:, np.newaxis]
        else:
            yield part


def _parts(graph: Graph, data: Any) -> Iterator[Any]:
    if is_text(graph, data):
        yield data
    elif not is_stream(graph, data):
        yield _without_labels(graph, data) if _is_one_batch(graph, data) else data
    elif isinstance(data, Iterable):
        yield from (_without_labels(graph, item) for item in data)
    elif _can_be_indexed(data):  # PyTorch's Dataset
        yield from (_without_labels(graph, data[index]) for index in range(len(data)))
    else:
        yield from _parts(graph, _called(data))


def is_one_array(graph: Graph, data: Any) -> bool:
    """Tell whether a sequence, taken as a single array, fits the graph's only input."""
    if len(graph.inputs) != 1 or not isinstance(data, Sequence) or is_text(graph, data):
        return False
    return (shape := _shape(data)) is not None and _fits(graph, shape)


def _called(function: Any) -> Any:
    try:
        data = function()
    except TypeError as problem:
        raise Error(f"The data is a function, and calling it failed: {problem}.") from problem
    if data is None:
        raise Error("The data is a function that gives nothing. Let it yield each batch.")
    return data


def _is_one_batch(graph: Graph, data: Any) -> bool:
    """Tell `(x, labels)`, and a list with an array for each input, from a list of batches."""
    if not isinstance(data, list | tuple) or not data or not _holds_arrays(data[0]):
        return False
    if len(graph.inputs) > 1:
        return _is_array(data[0]) or (len(data) == 2 and _is_array(data[1]))
    if len(data) != 2 or not graph.inputs:
        return False
    x, y = map(_shape, data)
    if x is None or y is None or x[:1] != y[:1] or _fits(graph, y):
        return False
    # A second batch of the wrong shape must not pass for labels.
    return len(y) < len(x) or _is_whole(data[1]) > _is_whole(data[0])


def _without_labels(graph: Graph, item: Any) -> Any:
    """Take the inputs out of one item of a stream."""
    if isinstance(item, Mapping):
        return {k: v for k, v in item.items() if k in graph.inputs or k not in _LABEL_KEYS}
    if not isinstance(item, list | tuple) or not item:
        return item
    if len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], Mapping):
        return item[1]  # TensorFlow's (signature, inputs)
    if not _holds_arrays(item[0]):
        return item
    if len(graph.inputs) > 1:
        return _by_position(graph, item) if _is_array(item[0]) else _without_labels(graph, item[0])
    if len(item) == 1 and is_one_array(graph, item):
        return item
    if len(item) == 1 or (len(item) <= 3 and _are_labels(graph, item[1], item[0])):
        return _without_labels(graph, item[0])  # [x], (x, labels) or (x, labels, weights)
    if len(item) == 2 and (isinstance(item, tuple) or not is_one_array(graph, item)):
        warn_about_data(
            "The data comes in pairs of which both halves fit the input, so both are taken as "
            "samples. If the second is the target, leave it out: (x for x, y in data)."
        )
    return item


def _are_labels(graph: Graph, second: Any, first: Any) -> bool:
    x, y = _shape(first), _shape(second)
    if isinstance(first, Mapping):
        return not (isinstance(second, Mapping) and second.keys() == first.keys())
    return x is None or y is None or len(x) != len(y) or (x != y and not _fits(graph, y))


def _by_position(graph: Graph, arrays: Sequence[Any]) -> dict[str, Any]:
    """Name arrays that are in the order of the inputs. One more at the end is the labels."""
    if len(arrays) - len(graph.inputs) not in (0, 1):
        raise Error(
            f"The graph has {counted(len(graph.inputs), 'input')}, but a batch has "
            f"{counted(len(arrays), 'array')}. Pass a dict with the keys "
            f"{join_words(map(repr, graph.inputs))}."
        )
    if len(arrays) > len(graph.inputs):
        warn_about_data("A batch has one array more than the model has inputs. It is left out.")
    return dict(zip(graph.inputs, arrays, strict=False))


def _fits(graph: Graph, shape: Shape) -> bool:
    return any(fits_input(graph.tensors[name], shape) for name in graph.inputs)


def _shape(value: Any) -> Shape | None:
    """Give the shape of an array or of nested lists, without copying. A ragged one has none."""
    if isinstance(value, Mapping):
        return None
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        return tuple(getattr(value, "shape", ()))
    shapes = set(map(_shape, value))
    inner = shapes.pop() if len(shapes) == 1 else None
    return None if inner is None else (len(value), *inner)


def _is_whole(value: Any) -> bool:
    return "int" in str(getattr(value, "dtype", ""))


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and bool(getattr(value, "ndim", 1))


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and _holds_arrays(value[0])
    return isinstance(value, Mapping) or _is_array(value)


def _can_be_indexed(data: Any) -> bool:
    return hasattr(data, "__len__") and hasattr(data, "__getitem__")
