"""Turning what a user hands over into stacks of samples for a graph's inputs."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from qlab.graph import Graph, Shape, Tensor
from qlab.quant import code_range, is_integer, is_small_float, quantize
from qlab.runtime.input_warnings import warn_if_misscaled
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import Array, array_of_numbers, read_only_view
from qlab.support.text import counted, join_words

_MOST_VALUES_AT_ONCE = 1 << 16  # more would no longer fit the processor's cache


def takes_batches(tensor: Tensor) -> bool:
    """Tell whether an input is made for one sample, and so can be given many."""
    return bool(tensor.shape and tensor.shape[0] == 1)


def arrays_by_input(graph: Graph, x: Any, needed: Collection[str]) -> dict[str, Array]:
    """Take `x` as a dict of arrays that has the `needed` inputs."""
    given = _by_name(graph, x, needed)
    if missing := [repr(name) for name in needed if name not in given]:
        raise Error(
            f"No value was given for the input {join_words(missing)}. "
            f"Pass a dict with the keys {join_words(map(repr, graph.inputs))}."
        )
    return {name: _as_array(graph.tensors[name], value) for name, value in given.items()}


def _as_array(tensor: Tensor, value: Any) -> Array:
    """Small floats of the input's own type are its codes, so they must not become float32."""
    is_codes = is_small_float(tensor.dtype) and getattr(value, "dtype", None) is tensor.dtype
    return np.asarray(value) if is_codes else array_of_numbers(value, f"The input {tensor.name!r}")


def stacks_of(
    graph: Graph, arrays: Mapping[str, Array], ready: Collection[str] = ()
) -> dict[str, Array]:
    """Make stacks of those arrays that are not `ready`. All hold equally many samples, or one."""
    stacks = {
        name: array if name in ready else _as_stack(graph.tensors[name], array)
        for name, array in arrays.items()
    }
    counts = {name: len(stack) for name, stack in stacks.items() if len(stack) > 1}
    if len(set(counts.values())) > 1:
        found = join_words(f"{count} for {name!r}" for name, count in counts.items())
        raise Error(f"The inputs must hold equally many samples, but there are {found}.")
    return stacks


def in_input_types(
    graph: Graph, stacks: Mapping[str, Array], rounding: str, first: int = 0
) -> dict[str, Array]:
    """Convert or quantize each stack. An error counts the samples from `first`."""
    return {
        # In another memory order NumPy would sum floats in another order too.
        name: read_only_view(
            np.ascontiguousarray(_in_type_of(graph.tensors[name], stack, rounding, first))
        )
        for name, stack in stacks.items()
    }


def _by_name(graph: Graph, x: Any, needed: Collection[str]) -> Mapping[str, Any]:
    if x is None:
        return {}
    if isinstance(x, Mapping):
        for name in x:
            check_choice("input", name, graph.inputs)
        return x
    names = graph.inputs if len(graph.inputs) == 1 else needed
    if len(names) != 1:
        keys = join_words(map(repr, graph.inputs))
        way_out = f"a dict with the keys {keys}" if graph.inputs else "no data"
        raise Error(f"The graph has {counted(len(graph.inputs), 'input')}. Pass {way_out}.")
    return dict.fromkeys(names, x)


def fits_input(tensor: Tensor, shape: Shape) -> bool:
    """Tell whether an input takes an array of this shape."""
    return _stack_shape(tensor, shape) is not None


def is_stack(tensor: Tensor, shape: Shape) -> bool:
    """Tell whether an array has one axis too many, and so holds one whole value for each run."""
    has_rows = tensor.shape is not None and len(shape) == len(tensor.shape) + 1 and shape[0] > 0
    return has_rows and fits_input(tensor, shape[1:])


def _stack_shape(tensor: Tensor, given: Shape) -> Shape | None:
    """Read an array as one value, as many samples, or as one sample that lacks its batch axis."""
    shape = tensor.shape
    if shape is None or _fits(given, shape):
        return (1, *given)
    if takes_batches(tensor) and _fits(given, (None, *shape[1:])):
        return (given[0], 1, *given[1:])
    if shape and shape[0] in (1, None) and _fits(given, shape[1:]):
        return (1, 1, *given)
    return None


def _as_stack(tensor: Tensor, array: Array) -> Array:
    if stack_shape := _stack_shape(tensor, array.shape):
        if stack_shape[0] == 0:
            raise Error(f"The array for the input {tensor.name!r} holds no sample.")
        return array.reshape(stack_shape)

    shape = tensor.shape or ()
    message = f"The input {tensor.name!r} takes the shape {shape}"
    if takes_batches(tensor):
        message += ", or many such samples joined along axis 0"
    way_out = "Reshape or resize the data."
    if array.ndim == len(shape) > 2:
        for source, target in ((1, -1), (-1, 1)):
            if _fits(np.moveaxis(array, source, target).shape[1:], shape[1:]):
                way_out = f"If the channels are misplaced, use np.moveaxis(x, {source}, {target})."
    raise Error(f"{message}, but got {array.shape}. {way_out}")


def _fits(actual: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(actual) == len(wanted) and all(
        size in (found, None) for found, size in zip(actual, wanted, strict=True)
    )


def _quantized(tensor: Tensor, stack: Array, rounding: str, first: int) -> Array:
    """Quantize a stack of real values. An error names the sample, counting from `first`."""
    params, type_name = tensor.quant, tensor.type_name
    assert params
    if stack.size <= _MOST_VALUES_AT_ONCE and not params.per_channel:
        with suppress(Error):  # the loop below finds the sample that is at fault
            return quantize(stack, params, type_name, rounding)
    codes = np.empty(stack.shape, tensor.dtype)
    for index, sample in enumerate(stack):
        try:
            codes[index] = quantize(sample, params, type_name, rounding)
        except Error as problem:
            raise Error(f"Sample {first + index} of the input {tensor.name!r}: {problem}") from None
    return codes


def _in_type_of(tensor: Tensor, stack: Array, rounding: str, first: int) -> Array:
    dtype, found = tensor.dtype, stack.dtype
    if dtype is None or (found == dtype and tensor.bits is None):
        return stack
    start = f"The input {tensor.name!r} takes {tensor.type_name}"

    if tensor.quant and tensor.is_quantized and found != dtype:
        if found.kind != "f" and not _means_one_thing(tensor, stack):
            raise Error(
                f"{start} codes ({tensor.quant}), and {found} data could mean two things. "
                "If these are real values, pass x.astype('float32'), scaled as in training, "
                f"and they get quantized. If they are codes, pass {_as_codes(stack, tensor)}. "
                "For a file, say which with --values or --pixels, or their like in load_data."
            )
        if first == 0:
            warn_if_misscaled(tensor, stack)
        return _quantized(tensor, stack, rounding, first)

    if is_integer(dtype) and is_integer(found):
        low, high = code_range(tensor.type_name)
        if stack.size and not low <= stack.min() <= stack.max() <= high:
            span = f"{stack.min()} to {stack.max()}"
            raise Error(f"{start}, from {low} to {high}, but the data runs from {span}.")
    elif not np.can_cast(found, dtype, "same_kind"):
        raise Error(f"{start}, but got {found}. If that is meant, pass x.astype('{dtype}').")
    return stack.astype(dtype)


def _means_one_thing(tensor: Tensor, stack: Array) -> bool:
    """Bytes for an int8 input from 0 to 255 give the same codes as pixels and as real values."""
    params = tensor.quant
    if params is None or (stack.dtype.name, tensor.type_name) != ("uint8", "int8"):
        return False
    return bool(np.all(params.scales() == 1) and np.all(np.equal(params.zero_point, -128)))


def _as_codes(stack: Array, tensor: Tensor) -> str:
    """Give the expression that turns integer data into codes without wrapping around."""
    shift = {("uint8", "int8"): "- 128", ("int8", "uint8"): "+ 128"}.get(
        (stack.dtype.name, tensor.type_name)
    )
    source = f"(x.astype('int16') {shift})" if shift else "x"
    return f"{source}.astype('{tensor.dtype}')"
