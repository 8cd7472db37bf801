"""Sums of products in Einstein's notation, such as "bqd,bkd->bqk" for attention's scores."""

import math
import re
from collections import Counter

import numpy as np

from qlab import (
    Array,
    Attr,
    Error,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    current_limits,
)
from qlab_ops.shared.guards import RAW_NUMBERS, require_no_codes, require_one_type, require_type

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_MOST_FACTORS = 32  # the time to find a good order grows as the cube of their number


def prepare_einsum(site: Site, *inputs: Operand) -> Plan:
    """Each letter names an axis. y = the sum of the inputs' products over the letters that y lacks.

    Matches ONNX Runtime to rounding error.
    """
    require_type(inputs[0], "input", RAW_NUMBERS)
    require_one_type(*inputs, site.output)
    require_no_codes(*inputs, site.output)
    _check_work(site.node, inputs)

    def run(*arrays: Array) -> Array:
        y = np.einsum(site.attrs["equation"], *arrays, optimize=True)
        return np.asarray(y, site.output.dtype)

    return Plan(run)


def _check_work(node: Node, inputs: tuple[Operand, ...]) -> None:
    """NumPy multiplies two factors at a time if it can. Else it visits each term, for years."""
    if len(inputs) > 2:
        blanks = (np.broadcast_to(0, x.shape) for x in inputs)
        _, *steps = np.einsum_path(node.attrs["equation"], *blanks, optimize=True)[0]
        if any(len(factors) > 2 for factors in steps):
            terms = math.prod(_sizes(node, inputs).values())
            current_limits().check("tensor_bytes", terms, "The number of terms in its sums")


def _equation(text: str) -> str:
    """Read an equation, and write out its result: by default, the letters that occur once."""
    terms, arrow, result = str(text).replace(" ", "").partition("->")
    if not re.fullmatch(f"{_TERM}(,{_TERM})*->{_TERM}", f"{terms}->{result}"):
        raise ValueError('it must look like "bij,bjk->bik"')
    if terms.count(",") >= _MOST_FACTORS:
        raise ValueError(f"it may have at most {_MOST_FACTORS} factors")
    if not arrow:
        once = (letter for letter, count in Counter(terms).items() if count == 1)
        result = "..." * ("..." in terms) + "".join(sorted(filter(str.isalpha, once)))
    return f"{terms}->{result}"


def _labels(term: str, dots: int) -> list[str]:
    """Give a label for each axis. Those of the `dots` axes under "..." count from the last."""
    before, found, after = term.partition("...")
    return [*before, *(f"...{axis}" for axis in range(-dots, 0) if found), *after]


def _sizes(node: Node, inputs: tuple[Operand, ...]) -> dict[str, int]:
    """Give the size of the axis that each label stands for. A size of 1 broadcasts."""
    terms, sizes = node.attrs["equation"].partition("->")[0].split(","), dict[str, int]()
    shapes = ", ".join(str(x.shape) for x in inputs)
    misfit = Error(f"The equation {node.attrs['equation']!r} does not fit the shapes {shapes}.")
    if len(terms) != len(inputs):
        raise misfit
    for term, x in zip(terms, inputs, strict=True):
        if len(labels := _labels(term, x.rank - sum(map(str.isalpha, term)))) != x.rank:
            raise misfit
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise misfit
    return sizes


def _shape(node: Node, *inputs: Operand) -> Shape:
    sizes, result = _sizes(node, inputs), node.attrs["equation"].partition("->")[2]
    labels = _labels(result, sum(label.startswith("...") for label in sizes))
    if len(set(labels)) < len(labels) or not sizes.keys() >= set(labels):
        raise Error(f"Each letter of the result {result!r} must be in an input, and differ.")
    return tuple(sizes[label] for label in labels)


def _multiply_adds(node: Node, y: Operand, *inputs: Operand) -> int:
    """There is one term for each combination of positions along all axes."""
    return math.prod(_sizes(node, inputs).values()) * (len(inputs) - 1)


OPS = (
    OpDef(
        "einsum",
        "Multiplies its inputs, and sums over the axes that its `equation` leaves out.",
        (Input("factors", repeats=True),),
        attrs={"equation": Attr(convert=_equation)},
        shapes=_shape,
        multiply_adds=_multiply_adds,
    ),
)
KERNELS = (Kernel("einsum", prepare_einsum),)
