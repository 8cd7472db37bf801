"""Laying out a rescaling rule's multipliers for the compiled code."""

import numpy as np
from numpy.typing import DTypeLike

from qlab import Array, Declined, Plan
from qlab.quant import RESCALES, Rescale
from qlab_numba.memory import aligned
from qlab_numba.records import Form, Scaling

_WIDEST_TILE = 64


def scaling_for(
    rule: Rescale, plain: Plan, channels: int, *, shows_negatives: bool, in_vectors: bool
) -> Scaling:
    """Bring a built-in rule, with the multiplier of a NumPy plan, into one of the compiled forms.

    Unless the result `shows_negatives`, it does not matter which way their ties go. The quickest
    forms work only `in_vectors`.
    """

    def laid_out(form: Form, dtype: DTypeLike, *terms: Array) -> Scaling:
        # With few channels, a tile reads past the last one, and on into those of the next pixel.
        places = np.arange(max(channels, _WIDEST_TILE)) % np.size(terms[0])
        return Scaling(form, tuple(aligned(np.ravel(term)[places], dtype) for term in terms))

    multiplier = plain.multipliers.get("output")
    if multiplier is None or multiplier.real.size not in (1, channels):
        raise Declined("the runtime does not rescale an integer sum here")
    real, mantissa, exponent = multiplier.real, multiplier.mantissa, multiplier.exponent
    if real.max() >= 2**30:
        raise Declined(f"the multiplier {real.max():.3g} would shift every bit out of an int32")

    if rule in (RESCALES["double"], RESCALES["up"]):
        ties_away = rule == RESCALES["double"] and shows_negatives
        left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
        if in_vectors and ((right > 0) | (mantissa == 0)).all():
            form = Form.TWICE_TIES_AWAY if ties_away else Form.TWICE_TIES_UP
            return laid_out(form, np.int32, mantissa, np.maximum(right, 1))
        return laid_out(Form.TWICE, np.int32, left, mantissa, right, (right > 0) & ties_away)
    if rule == RESCALES["float32"]:
        return laid_out(Form.IN_FLOAT32, np.float32, real)
    if rule == RESCALES["real"]:
        return laid_out(Form.IN_FLOAT64, np.float64, real)
    if rule == RESCALES["single"]:
        return laid_out(Form.ONCE, np.int32, mantissa, np.maximum(31 - exponent, 0))
    if rule == RESCALES["short"]:
        shift = np.maximum(15 - exponent, 0)
        return laid_out(Form.ONCE, np.int32, multiplier.short_mantissa, shift)
    if rule == RESCALES["coarse"]:
        return laid_out(Form.ONCE, np.int64, np.rint(256 * real), np.full(real.shape, 8))
    raise Declined(f"the rescaling rule {rule.name!r} is not compiled")
