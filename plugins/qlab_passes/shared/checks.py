"""Checks that several passes make."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from qlab import Check, Error, GraphView, Tensor
from qlab.quant import is_integer

_Result = TypeVar("_Result")


def either(label: str, holds: object, wanted: str, otherwise: str) -> Check:
    """Check a condition, and word what was found as `wanted` if it holds, else as `otherwise`.

    >>> str(either("its bias", False, "constant", "computed"))
    'its bias is computed but must be constant'
    """
    return Check(label, wanted if holds else otherwise, "==", wanted)


def all_passed(checks: Iterable[Check]) -> bool:
    """Tell whether no check has failed."""
    return all(check.passed for check in checks)


def failures(*checks: Check) -> list[Check]:
    """Return the checks that failed. It is for preconditions, which are dull when they hold."""
    return [check for check in checks if not check.passed]


def attempt(label: str, work: Callable[[], _Result]) -> tuple[_Result | None, Check]:
    """Call `work`. Return its result, or None if it raises `Error`, and a check that says which."""
    try:
        result, found = work(), "possible"
    except Error as problem:
        result, found = None, f"impossible ({problem})"
    return result, Check(label, found, "==", "possible")


def constant(label: str, *tensors: Tensor) -> Check:
    """Check that the values of these tensors are stored in the model."""
    is_stored = all(tensor.data is not None for tensor in tensors)
    return either(label, is_stored, "constant", "computed at run time")


def integer_type(label: str, tensor: Tensor) -> Check:
    """Check that a tensor holds integers."""
    return either(label, is_integer(tensor.dtype), "an integer type", tensor.type_name)


def valid_quantization(label: str, tensor: Tensor) -> Check:
    """Check that a tensor has a scale and a zero point, and that a kernel could use them."""
    fault = tensor.quant_fault
    found = "missing" if tensor.quant is None else f"invalid ({fault})" if fault else "valid"
    return Check(label, found, "==", "valid")


def only_reader(graph: GraphView, tensor: str) -> Check:
    """Check that one node reads a tensor and it is no graph output, so a rewrite may change it."""
    uses = len(graph.readers(tensor)) + graph.is_output(tensor)
    return Check("the number of uses of its input", uses, "==", 1)


def same_codes(source: Tensor, output: Tensor) -> Check:
    """Check that two tensors have the same type, scale and zero point."""
    was, becomes = (f"{t.type_name} {t.quant or 'with no parameters'}" for t in (source, output))
    if was == becomes and source.quant != output.quant:
        becomes += ", but for the last digits"
    return Check("its output", becomes, "==", was)
