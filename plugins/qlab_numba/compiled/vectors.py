"""Vectors of 256 bits as values in Numba code, for the loops that LLVM cannot vectorize unaided.

Each operation is a few lines of portable LLVM IR, and names no processor's instruction. LLVM picks
those, and splits a vector where registers are narrower. Integer lanes wrap around, as an int32 does
in a runtime.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from qlab_numba.records import FAR_OUTSIDE, LANES

_extending: Any = extending  # Numba's own annotations cover too little
_types: Any = types
_cgutils: Any = cgutils
_intrinsic: Callable[[Any], Callable[..., Any]] = _extending.intrinsic

_I32 = ir.IntType(32)
_I32_LANES = ir.VectorType(_I32, LANES)
_I64_LANES = ir.VectorType(ir.IntType(64), LANES // 2)


class Vector(_types.Type):  # type: ignore[misc]
    """Numba's type for a vector."""

    def __init__(self, lanes: ir.VectorType) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@_extending.register_model(Vector)
class _VectorModel(_extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.lanes)


INT16S = Vector(ir.VectorType(ir.IntType(16), 2 * LANES))
INT32S = Vector(_I32_LANES)
FLOAT32S = Vector(ir.VectorType(ir.FloatType(), LANES))
_VECTOR_OF = {_types.int16: INT16S, _types.int32: INT32S, _types.float32: FLOAT32S}


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    """Return the address of array[start + offset], where `count` elements are to be touched."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    start, offset = arguments[1:3]
    if context.enable_boundscheck:
        for step in (0, count - 1):
            index = builder.add(builder.add(start, offset), start.type(step))
            _cgutils.do_boundscheck(context, builder, index, array.nitems)
    # In two steps, so that the first can move out of a loop in which only `offset` changes.
    return builder.gep(builder.gep(array.data, [start]), [offset])


def _pick(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Make a vector of some lanes of two others. The second's lane numbers follow the first's."""
    chosen = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(chosen))(chosen))


@_intrinsic
def load(_: Any, array: Any, start: Any, offset: Any) -> Any:
    """Read a vector from array[start + offset] on."""
    vector = _VECTOR_OF[array.dtype]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, vector.lanes.count)
        return builder.load(builder.bitcast(address, vector.lanes.as_pointer()), align=1)

    return vector(array, _types.intp, _types.intp), emit


@_intrinsic
def load_repeated_pair(_: Any, array: Any, start: Any, offset: Any) -> Any:
    """Read two int16 from array[start + offset] on, and fill a vector with them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, 2)
        pair = builder.load(builder.bitcast(address, _I32.as_pointer()), align=1)
        single = builder.insert_element(_I32_LANES(None), pair, _I32(0))
        return builder.bitcast(_pick(builder, single, single, [0] * LANES), INT16S.lanes)

    return INT16S(array, _types.intp, _types.intp), emit


@_intrinsic
def store(_: Any, array: Any, start: Any, offset: Any, vector: Any) -> Any:
    """Write a vector from array[start + offset] on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, vector.lanes.count)
        builder.store(arguments[3], builder.bitcast(address, vector.lanes.as_pointer()), align=1)

    return _types.void(array, _types.intp, _types.intp, _VECTOR_OF[array.dtype]), emit


def _operation(result: Vector, *operands: Vector) -> Callable[[Any], Callable[..., Any]]:
    """Let Numba code call a function of (builder, *vectors) that emits IR, without the builder."""

    def register(emit: Any) -> Any:
        _teach(emit, emit, result, operands)
        return emit

    return register


def _teach(function: Any, emit: Any, result: Vector, operands: tuple[Vector, ...]) -> None:
    def type_rule(first: Any, second: Any) -> Vector | None:
        return result if (first, second) == operands else None

    _extending.type_callable(function)(lambda _: type_rule)
    _extending.lower_builtin(function, *operands)(
        lambda context, builder, signature, arguments: emit(builder, *arguments)
    )


for _operator, _emit in (
    (operator.add, ir.IRBuilder.add),
    (operator.lshift, ir.IRBuilder.shl),
    (operator.rshift, ir.IRBuilder.ashr),
):
    _teach(_operator, _emit, INT32S, (INT32S, INT32S))


@_operation(INT32S, INT32S, INT32S)
def minus_one_if_less(builder: Any, first: Any, second: Any) -> Any:
    """-1 in the lanes where first < second, and 0 in the others."""
    return builder.sext(builder.icmp_signed("<", first, second), _I32_LANES)


@_operation(INT32S, INT16S, INT16S)
def pair_products(builder: Any, first: Any, second: Any) -> Any:
    """first[2i] * second[2i] + first[2i + 1] * second[2i + 1]: on x86-64, one instruction."""
    wide = ir.VectorType(_I32, 2 * LANES)
    products = builder.mul(builder.sext(first, wide), builder.sext(second, wide))
    even, odd = (_pick(builder, products, products, range(i, 2 * LANES, 2)) for i in (0, 1))
    return builder.add(even, odd)


@_operation(INT32S, INT32S, INT32S)
def interleave_low(builder: Any, even: Any, odd: Any) -> Any:
    """even[0], odd[0], even[1], odd[1], and so on to the middle."""
    return _pick(builder, even, odd, (i // 2 + i % 2 * LANES for i in range(LANES)))


@_operation(INT32S, INT32S, INT32S)
def interleave_high(builder: Any, even: Any, odd: Any) -> Any:
    """The same from the middle on."""
    return _pick(builder, even, odd, (i // 2 + i % 2 * LANES for i in range(LANES, 2 * LANES)))


@_operation(INT32S, INT32S, INT32S)
def high_multiply(builder: Any, first: Any, second: Any) -> Any:
    """(first * second + 2^30) >> 31, with the product in int64."""

    def constant(value: int) -> Any:
        return _I64_LANES([value] * _I64_LANES.count)

    def rounded_products(shift: int) -> Any:
        # Two int32 share each int64 lane. Taking them in turn spares moving any across lanes.
        pairs = (builder.bitcast(vector, _I64_LANES) for vector in (first, second))
        halves = (builder.ashr(builder.shl(p, constant(shift)), constant(32)) for p in pairs)
        return builder.add(builder.mul(*halves), constant(1 << 30))

    low = builder.and_(builder.lshr(rounded_products(32), constant(31)), constant(2**32 - 1))
    high = builder.and_(builder.shl(rounded_products(0), constant(1)), constant(-(2**32)))
    return builder.bitcast(builder.or_(low, high), _I32_LANES)


@_operation(INT32S, INT32S, FLOAT32S)
def float32_multiply(builder: Any, values: Any, multipliers: Any) -> Any:
    """values * multipliers in float32, rounded with ties to even, and at most FAR_OUTSIDE."""
    floats = FLOAT32S.lanes
    products = builder.fmul(builder.sitofp(values, floats), multipliers)
    for relation, bound in (("<", FAR_OUTSIDE), (">", -FAR_OUTSIDE)):
        limit = floats([float(bound)] * LANES)
        products = builder.select(builder.fcmp_ordered(relation, products, limit), products, limit)
    rint = _cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(floats, [floats]), f"llvm.rint.v{LANES}f32"
    )
    return builder.fptosi(builder.call(rint, [products]), _I32_LANES)
