"""What the views of number formats share: their tensor, their formats, and their line of Python."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.analysis.formats.matrices import Weights, as_matrix
from qlab.analysis.formats.measurement import Measurement, Place
from qlab.analysis.formats.sampling import MOST_VALUES, Sample
from qlab.graph import Graph, NodeRef
from qlab.quant import IntegerGrid, NumberFormat
from qlab.registry import current_registry
from qlab.registry.number_formats import number_format
from qlab.support.errors import Error, one_or_many
from qlab.support.frozen import Array
from qlab.support.text import counted
from qlab.widgets.kit import controls, variables
from qlab.widgets.kit.search import names_in, search_box

Formats = str | NumberFormat | Iterable[str | NumberFormat]

_BINS = 160
# There are integers of each width and for each block, so these stand for them all.
_USUAL = {
    "int2": ("_tensor",),
    "int3": ("_tensor",),
    "int4": ("_tensor", "_channel", "_block32"),
    "int6": ("_tensor",),
    "int8": ("_tensor", "_channel"),
    "float8_e4m3fn": ("_tensor",),
}


class Matrix:
    """A float32 matrix, with those facts about it that a view needs again and again."""

    def __init__(self, values: Array, stored_as: str = "") -> None:
        self.values = values
        self.stored_as = stored_as  # the format of weights that were quantized already

    @cached_property
    def largest(self) -> Place:
        """The place of the value that is farthest from 0."""
        ends = (self.values.argmax(), self.values.argmin())
        row, column = divmod(
            max(ends, key=lambda i: abs(self.values.flat[i])), self.values.shape[1]
        )
        return int(row), int(column)

    @cached_property
    def magnitude(self) -> float:
        """The largest magnitude, or 1 if all values are 0."""
        return abs(float(self.values[self.largest])) or 1.0

    @cached_property
    def rms(self) -> float:
        """The root mean square, or 1 if all values are 0."""
        squares = np.einsum("ij,ij->", self.values, self.values, dtype=np.float64)
        return float(np.sqrt(squares / self.values.size)) or 1.0

    @cached_property
    def _sample(self) -> Sample:
        if self.values.size <= MOST_VALUES:
            return Sample.whole(self.values)
        return Sample.of(self.values, 128, self.largest)

    def histogram(self, reach: float) -> tuple[Array, Array]:
        """Return the counts and the edges of the values from -reach to reach."""
        values, counts = self._sample.values.astype(np.float64), self._sample.counts
        return np.histogram(values, _BINS, (-reach, reach), weights=counts)


class Subject:
    """An array, or the weights in a graph.

    For a graph, `controls` has the menu of its layers, and `rows` has that and a box to find one.
    """

    def __init__(self, values: ArrayLike | Graph, layer: NodeRef | None) -> None:
        self.controls: dict[str, Any] = {}
        self.rows: list[Any] = []
        self.matrix: Callable[[str], Matrix]
        if not isinstance(values, Graph):
            if layer is not None:
                raise Error("layer= picks the weights of a graph. Leave it out for an array.")
            own = Matrix(as_matrix(values).copy())  # the caller may go on to change the array
            self.matrix = lambda _: own
            return
        weights = Weights.of(values)
        self.matrix = lru_cache(maxsize=2)(
            lambda name: Matrix(weights.matrix(name), weights.quantized_as(name))
        )
        start = next(iter(weights.tensors)) if layer is None else weights.find(layer)
        menu = controls.menu("layer", start, weights.tensors, help="Whose weights are encoded.")
        menu.choice_for = weights.find
        self.controls["layer"] = menu
        search = search_box(
            names_in(values), lambda name: setattr(menu, "value", weights.find(name))
        )
        self.rows = [menu, search]

    @property
    def layer(self) -> str:
        """The name of the chosen layer. That of an array is empty."""
        return str(self.controls["layer"].value) if self.controls else ""


def by_name(formats: Formats) -> list[NumberFormat]:
    """Look up one or more formats. Raise unless there are some, and no two share a name."""
    found = [number_format(each) for each in one_or_many(formats)]
    if not found:
        raise Error("formats must name at least one number format, such as ['q4_0', 'mxfp4'].")
    named = {each.name: each for each in found}
    for each in found:
        if each != named[each.name]:
            raise Error(f"Two different formats are called {each.name!r}. Rename one of them.")
    return found


def usual_formats() -> dict[str, NumberFormat]:
    """Return each registered format, but of the integer types only the usual ones."""
    found = {}
    for name, each in current_registry().number_formats.items():
        if not (isinstance(each.grid, IntegerGrid) and name == each.grid.type_name):
            found[name] = each
        for ending in _USUAL.get(name, ()) if each.is_bare else ():
            found[name + ending] = number_format(name + ending)
    return found


class _Code(str):
    """Python, which a view's line is to show with no quotes around it."""

    def __repr__(self) -> str:
        return str(self)


def unregistered(formats: Formats) -> dict[str, NumberFormat]:
    """Return those formats that were given as objects and that no name would find."""
    known = current_registry().number_formats
    objects = [each for each in one_or_many(formats) if isinstance(each, NumberFormat)]
    return {each.name: each for each in objects if known.get(each.name) is not each}


def spelled(names: Iterable[str], objects: Mapping[str, NumberFormat]) -> list[str]:
    """Give formats as a view's line has them: by name, or by the variable that holds them."""
    return [
        _Code(variables.expression_for(name, objects[name])) if name in objects else name
        for name in names
    ]


def cost_in_words(measured: Measurement) -> tuple[str, str]:
    """Give a format's bits per value and its SQNR, such as ("4.5 bits", "21.4 dB")."""
    decibels = f"{measured.sqnr + 0:.1f} dB" if measured.error else "no error"
    return f"{round(measured.bits_per_value, 2):.4g} bits", decibels


def clipped_in_words(measured: Measurement) -> str:
    """Say how many values are clipped."""
    if measured.is_estimate and measured.clipped:
        return f"about {float(f'{measured.clipped:.2g}'):,.0f} clipped"
    return f"{measured.clipped:,} clipped"


def tensor_in_words(matrix: Matrix, measurements: Iterable[Measurement]) -> tuple[str, str]:
    """Give the fact that says what was measured."""
    rows, columns = matrix.values.shape
    words = f"{counted(rows, 'row')} of {counted(columns, 'value')}"
    if matrix.stored_as:
        words += f", which were rounded to {matrix.stored_as} before"
    if any(each.is_estimate for each in measurements):
        words += "; errors and counts are estimated from a sample"
    return "tensor", words
