"""Checking that a number format keeps what `qlab.encode` promises of it."""

from collections.abc import Iterator

import numpy as np

from qlab.quant import Encoded, NumberFormat
from qlab.registry.number_formats import encode, number_format, unpack
from qlab.support.errors import Error, check_numbers
from qlab.support.frozen import Array
from qlab.support.text import number

_SLACK = 1e-5  # of the clamp's width, for float32's own rounding


def check_number_format(name: str | NumberFormat, *, trials: int = 20) -> None:
    """Encode arrays of many kinds, from plain ones to those with outliers, and hold the results to:

    - each value decodes to a finite one, which lies within its block's clamp;
    - no level of its block's grid is nearer to a value than the one that it got;
    - `clipped` is set for values far outside the clamp, and for none inside;
    - the bytes hold it all, and `bits_per_value` counts them;
    - bell-shaped values come out nearer to themselves than 0 is.
    """
    check_numbers(trials=trials, whole=True)
    chosen = number_format(name)
    for kind, values in _cases(chosen, trials):
        try:
            fault = _fault(values, encode(values, chosen, pad=True), is_plain=kind == "bell-shaped")
        except Error as problem:
            fault = str(problem)
        if fault:
            raise AssertionError(
                f"{chosen.name}, on {kind} values of shape {values.shape}: {fault}"
            )


def _cases(chosen: NumberFormat, trials: int) -> Iterator[tuple[str, Array]]:
    rng = np.random.default_rng(0)
    height, width = chosen.block[0] or 2, (chosen.block[1] or 16) * chosen.scale_type.group
    yield "bell-shaped", rng.normal(size=(2 * height, 4 * width)).astype(np.float32)
    yield "zero", np.zeros((height, width), np.float32)
    for constant in (1.0, -1.0):
        yield "equal", np.full((height, width), constant, np.float32)
    for trial in range(trials):
        shape = (height * int(rng.integers(1, 4)), int(rng.integers(1, 3 * width + 1)))
        values = rng.standard_t(2, shape) * 10 ** rng.uniform(-2, 1)
        yield "long-tailed", (np.abs(values) if trial % 4 == 3 else values).astype(np.float32)


def _fault(values: Array, encoded: Encoded, *, is_plain: bool) -> str | None:
    decoded = encoded.decode()
    if decoded.shape != values.shape or not np.isfinite(decoded).all():
        return "they do not decode to finite values of that shape."
    if is_plain and np.square(decoded - values).sum() >= np.square(values).sum():
        return "they decode to values that are no nearer to them than 0. Check the scale rule."
    return _rounding_fault(values, decoded, encoded) or _packing_fault(encoded, decoded)


def _rounding_fault(values: Array, decoded: Array, encoded: Encoded) -> str | None:
    """Compare each value with all levels of its own block."""
    params, shape, grid = encoded.params, values.shape, encoded.format.grid
    scale, zero_point, offset = (
        np.broadcast_to(params.spread(each, shape), shape).astype(np.float64)
        for each in (params.scales(), params.zero_points(), _offsets(encoded))
    )
    ends = [(end - zero_point) * scale + offset for end in grid.bounds]
    low, high = np.minimum(*ends), np.maximum(*ends)
    steps = np.divide(values - offset, scale, out=np.zeros(shape), where=scale != 0) + zero_point
    above = np.clip(np.searchsorted(grid.levels, steps), 1, len(grid.levels) - 1)
    below, upper = ((grid.levels[above + i] - zero_point) * scale + offset for i in (-1, 0))
    least, gap = np.minimum(abs(below - values), abs(upper - values)), abs(upper - below)

    # A format with its own rounding uses scales that are not stored yet, and so a little off.
    slack = _SLACK * (abs(values) + abs(offset))
    if encoded.format.rounding:
        slack = slack + np.maximum(2e-3 * (abs(low) + abs(high)), 1e-5)
    outside = np.maximum(low - values, values - high)
    faults = {
        "decodes outside its clamp": (decoded < low - slack) | (decoded > high + slack),
        "does not get its nearest level": abs(decoded - values) > least + slack,
        "is inside its clamp, but counts as clipped": encoded.clipped & (outside < -slack),
        "is far outside its clamp, but does not count as clipped": (
            ~encoded.clipped & (outside > gap + slack) & (scale != 0)
        ),
    }
    for fault, where in faults.items():
        if where.any():
            at = tuple(np.argwhere(where)[0].tolist())
            return (
                f"the value {number(values[at])} at {at} {fault}. It gives {number(decoded[at])}."
            )
    return None


def _offsets(encoded: Encoded) -> Array:
    params = encoded.params
    return np.zeros_like(params.scales()) if params.offset is None else params.offset


def _packing_fault(encoded: Encoded, decoded: Array) -> str | None:
    packed = encoded.to_bytes()
    if 8 * len(packed) / decoded.size != encoded.bits_per_value:
        return f"{len(packed)} bytes are not {number(encoded.bits_per_value)} bits for each value."
    if not np.array_equal(unpack(packed, encoded.format, decoded.shape).decode(), decoded):
        return "its bytes unpack to other values than were packed."
    return None
