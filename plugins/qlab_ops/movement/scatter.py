"""Ops that write updates into a copy of a tensor, as `x[indices] = updates` does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Attr, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab_ops.movement.slicing import places_along
from qlab_ops.shared.guards import require_no_codes, require_one_type, require_type
from qlab_ops.shared.signatures import FIRST_TYPE, checked_axis, whole_number

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def prepare_scatter(
    places_of: Callable[..., Any], site: Site, x: Operand, indices: Operand, updates: Operand
) -> Plan:
    """y = x, and then y[place] = update, or y[place] = reduction(y[place], update), for each.

    A negative index counts from the end. Matches ONNX Runtime exactly.
    """
    require_one_type(x, updates, site.output)
    require_no_codes(x, updates, site.output)
    require_type(indices, "indices' type", ("int32", "int64"))
    reduction = _REDUCTIONS.get(site.attrs["reduction"])

    def run(x: Array, indices: Array, updates: Array) -> Array:
        y, places = x.copy(), places_of(site.node, indices)
        try:
            if reduction:
                reduction.at(y, places, updates)
            else:
                y[places] = updates
        except IndexError as problem:
            raise Error(f"An index lies outside the shape {x.shape}: {problem}.") from None
        return y

    return Plan(run)


def _coordinates(node: Node, indices: Array) -> tuple[Array, ...]:
    return tuple(np.moveaxis(indices, -1, 0))


def _places_along_axis(node: Node, indices: Array) -> tuple[Array, ...]:
    return places_along(indices, node.attrs["axis"])


def _nd_shape(node: Node, x: Operand, indices: Operand, updates: Operand) -> Shape:
    if not (indices.rank and 0 < indices.shape[-1] <= x.rank):
        raise Error(f"Each index must have from 1 to {x.rank} coordinates, along the last axis.")
    if updates.shape != (due := (*indices.shape[:-1], *x.shape[indices.shape[-1] :])):
        raise Error(f"The updates must have the shape {due}, not {updates.shape}.")
    return x.shape


def _elements_shape(node: Node, x: Operand, indices: Operand, updates: Operand) -> Shape:
    checked_axis(node.attrs["axis"], x.rank)
    if indices.rank != x.rank or updates.shape != indices.shape:
        raise Error(
            f"The indices {indices.shape} and the updates {updates.shape} must have one shape, "
            f"with {x.rank} axes."
        )
    return x.shape


_INPUTS = (Input("x"), Input("indices", "index"), Input("updates"))
_REDUCTION = {"reduction": Attr("none", ("none", *_REDUCTIONS))}

OPS = (
    OpDef(
        "scatter_slices",
        "Writes updates to the slices that `gather_nd` would pick.",
        _INPUTS,
        attrs=_REDUCTION,
        types=FIRST_TYPE,
        shapes=_nd_shape,
    ),
    OpDef(
        "scatter_elements",
        "Writes updates to the values that `gather_elements` would pick.",
        _INPUTS,
        attrs={"axis": whole_number(0), **_REDUCTION},
        types=FIRST_TYPE,
        shapes=_elements_shape,
    ),
)
KERNELS = (
    Kernel("scatter_slices", partial(prepare_scatter, _coordinates)),
    Kernel("scatter_elements", partial(prepare_scatter, _places_along_axis)),
)
