"""From a layer's sums to its codes, with the two roundings done in one shift.

NumPy makes one pass over memory for each operation, and that is where its time goes. So this
merges several stages into few passes, over blocks that stay in the cache.
"""

import math
import threading
from collections.abc import Callable

import numpy as np

from qlab import Array
from qlab.quant import RESCALES, Clamp, DType, Multiplier, Rescale

_BLOCK = 1 << 16  # values
_ROW = 1 << 10  # NumPy pays for each row of a broadcast, so per-channel constants are repeated
_LARGEST_BUFFER_KEPT = 64 << 20  # bytes
_buffers = threading.local()


def scratch(purpose: str, shape: tuple[int, ...], dtype: type | DType) -> Array:
    """Give this thread's buffer for a purpose. A fresh one would have to be paged in each time."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > _LARGEST_BUFFER_KEPT:
        return np.empty(shape, dtype)
    if len(buffer := vars(_buffers).get(purpose, ())) < size or not size:
        buffer = vars(_buffers)[purpose] = np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, buffer)


def merged_requantizer(
    rule: Rescale, multiplier: Multiplier, bias: Array, zero_point: int, clamp: Clamp, dtype: DType
) -> Callable[[Array], Array] | None:
    """Give a function from sums to clamped codes, if the rule rounds twice and only shifts right.

    For an accumulator x, a mantissa M and a shift k, two roundings with ties up are one:

        (((x * M + 2^30) >> 31) + 2^(k-1)) >> k  =  (x * M + 2^30 + 2^(30+k)) >> (31+k)

    For ties away from zero, 2^31 is first taken off where x is negative.
    The bias, one per channel, must not make the sums overflow an int32.
    """
    if rule not in (RESCALES["double"], RESCALES["up"]) or (multiplier.exponent > 0).any():
        return None
    k = np.broadcast_to(-multiplier.exponent, bias.shape)
    mantissa = np.broadcast_to(multiplier.mantissa, bias.shape)
    # Under a ReLU, no negative value is left to round.
    has_negative_ties = rule == RESCALES["double"] and clamp.low < zero_point
    halves, negative_offset = (1 << 30) + ((1 << k >> 1) << 31), np.where(k > 0, 1 << 31, 0)
    terms = (mantissa, bias * mantissa + halves, halves, negative_offset, 31 + k)
    # A term that all channels share is a plain number, which NumPy applies twice as fast.
    rows = [t[0] if (t == t[0]).all() else np.tile(t, max(_ROW // len(t), 1)) for t in terms]
    width = len(bias) * max(_ROW // len(bias), 1)
    limits = np.array([clamp.low, clamp.high], np.int32) - np.int32(zero_point)

    def convert(sums: Array, codes: Array, terms: list[Array]) -> None:
        mantissa, offset, halves, negative_offset, shift = terms
        narrow, x = scratch("narrow", sums.shape, np.int32), scratch("wide", sums.shape, np.int64)
        narrow[...] = sums  # processors convert floats to int32 in bulk, but not to int64
        x[...] = narrow
        x *= mantissa
        x += offset
        if has_negative_ties:
            x -= (x < halves) * negative_offset
        x >>= shift
        narrow[...] = x
        codes[...] = narrow.clip(*limits, out=narrow)

    def requantize(sums: Array) -> Array:
        flat, codes = sums.reshape(-1), np.empty(sums.size, dtype)
        whole, step = sums.size - sums.size % width, max(_BLOCK // width, 1) * width
        for start in range(0, whole, step):
            block = np.s_[start : min(start + step, whole)]
            convert(flat[block].reshape(-1, width), codes[block].reshape(-1, width), rows)
        if rest := sums.size - whole:
            convert(flat[whole:], codes[whole:], [t[:rest] if t.ndim else t for t in rows])
        codes += dtype.type(zero_point)  # it wraps around, to the right code
        return codes.reshape(sums.shape)

    return requantize
