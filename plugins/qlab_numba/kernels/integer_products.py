"""The matrix product that stops at the accumulator, and the quantizer that feeds it at run time."""

import math
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

import numpy as np

from qlab import Array, Declined, Joinable, Operand, Plan, Site
from qlab_numba.guards import is_constant, numpy_plan, require_type
from qlab_numba.loading import compiled_code
from qlab_numba.plans import centering_of, joinable
from qlab_numba.records import Centering
from qlab_numba.routines import Routine, Stored
from qlab_numba.stretches import join
from qlab_numba.tiling import TiledLayer, tile_layer
from qlab_numba.windows import one_window

_USUAL_ROWS = 32  # the tile is chosen for so many, and serves any number


@dataclass(frozen=True, eq=False)
class _Matrix:
    """Packed weights. They hold on to their `source`, so that no other array can get its id."""

    source: Array
    layer: TiledLayer
    column_sums: Array


# Each new length of a sentence brings new plans, which take the weights over from the old ones.
_matrices: WeakValueDictionary[tuple[object, ...], _Matrix] = WeakValueDictionary()


def prepare_matmul_integer(
    site: Site, a: Operand, b: Operand, a_zero: Operand | None, b_zero: Operand | None
) -> Plan:
    """y = (q_a - z_a) @ (q_b - z_b), for a constant matrix b."""
    require_type(a, "input")
    require_type(b, "weights' type")
    if not all(is_constant(each) for each in (b, b_zero) if each) or b.rank != 2:
        raise Declined("the compiled product needs one constant matrix of weights")
    if site.attrs["transpose_a"] or site.attrs["transpose_b"]:
        raise Declined("the compiled product transposes neither matrix")
    plain, code = numpy_plan(site, a, b, a_zero, b_zero), compiled_code()
    known_zero = a_zero.values.item() if a_zero and is_constant(a_zero) else 0
    centering, rows = centering_of(a, known_zero), math.prod(a.shape[:-1])
    late_zero = a_zero if a_zero and not is_constant(a_zero) else None
    if late_zero:  # the products are then those of the flipped bytes
        centering = centering._replace(zero=np.int16(0))
    matrix = _packed(b.values, b_zero.values if b_zero else np.zeros(1, b.dtype), centering)
    bound = matrix.layer.for_rows(rows).compile(scaling=None, sink=None)
    if late_zero:
        bound = code.bind(
            code.multiply_less_zero_point,
            multiply=bound,
            rows=rows,
            columns=b.shape[1],
            flip=centering.flip,
            column_sums=matrix.column_sums,
        )
    read = tuple(Stored.of(each) for each in (a, late_zero) if each)
    scratch_bytes = matrix.layer.band_bytes
    routine = Routine(bound, read, Stored.of(site.output), scratch_bytes=scratch_bytes, owns=matrix)
    return replace(plain, run=joinable(routine, (0, 2)[: len(read)]), footprint=4)


def _packed(weights: Array, zero_points: Array, centering: Centering) -> _Matrix:
    key = (id(weights), zero_points.tobytes(), centering, compiled_code().processor())
    if (matrix := _matrices.get(key)) is None:
        centered = (weights.astype(np.int16) - zero_points.ravel()).T
        windows, bias = one_window(1, 1, len(weights)), np.zeros(len(centered), np.int64)
        layer = tile_layer(centered[:, None, None, :], bias, centering, windows, _USUAL_ROWS)
        matrix = _matrices[key] = _Matrix(weights, layer, centered.sum(axis=1, dtype=np.int32))
    return matrix


def prepare_dynamic_quantize(site: Site, x: Operand) -> Plan:
    """q = clamp(z + round(x / s)), with s = (max - min) / 255 and z = round(-min / s).

    A routine has one output. So the first finds the pair (s, z), and three more read that.
    """
    require_type(x, "input", ["float32"])
    plain, code, size = numpy_plan(site, x), compiled_code(), math.prod(x.shape)
    reals, (codes, *parameters) = Stored.of(x), map(Stored.of, site.outputs)
    pair = Stored((codes.name, "parameters"), reals.dtype, (2,))
    routines = (
        Routine(code.bind(code.find_parameters, size=size), (reals,), pair),
        Routine(code.bind(code.quantize_dynamically, size=size), (reals, pair), codes),
        *(
            Routine(code.bind(code.take_parameter, value_type=each.dtype), (pair,), each)
            for each in parameters
        ),
    )
    return replace(plain, run=Joinable(plain.run, join, (x.name,), routines))
