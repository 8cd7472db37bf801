"""The exercises of lesson 22, on training through the rounding."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from random import Random

from qlab.exercises.checker import Exercise

_NUDGE = 2.0**-20


def _weights(random: Random) -> Iterator[tuple[float, float, int]]:
    """Yield (w, scale, top), with w on both sides of each end of the clamp, and never on a tie."""
    for top, scale, sign in product((1, 3, 7, 127), (0.125, 0.5, 4.0), (1, -1)):
        inside = random.randrange(top) + random.choice((0.125, 0.375, 0.75))
        for place in (inside, top + 0.375, top + 0.625, top + random.randint(1, 9) + 0.25):
            yield sign * place * scale, scale, top


def _pretended(w: float, scale: float, top: int, error: float) -> float:
    """Quantize as the estimator pretends: rounding adds a fixed `error`, and the clamp is real."""
    place = w / scale
    return scale * (place + error if abs(place) < top + 0.5 else max(-top, min(place, top)))


def _slope(w: float, scale: float, top: int, dw: float, ds: float) -> float:
    """Measure the slope of the pretended quantizer with a nudge of w or of the scale."""
    error = round(w / scale) - w / scale
    change = _pretended(w + dw, scale + ds, top, error) - _pretended(w, scale, top, error)
    return round(change / (dw + ds), 6) + 0.0


def _code(w: float, scale: float, top: int) -> int:
    return max(-top, min(round(w / scale), top))


_WEIGHT_SLOPE = Exercise(
    "w scale top",
    by_hand=[(0.3, 0.5, 1, 1), (0.7, 0.5, 1, 1), (0.8, 0.5, 1, 0), (-2.0, 0.5, 3, 0)],
    generate=_weights,
    reference=lambda w, s, top: int(_slope(w, s, top, _NUDGE, 0)),
    slips={
        "That is the true slope. Pretend that round has the slope 1.": lambda w, s, top: 0,
        "Past the clamp, a weight changes nothing.": lambda w, s, top: 1,
        "A weight just above the top level is still rounded to it, not clamped.": (
            lambda w, s, top: int(abs(w / s) <= top)
        ),
        "The clamp has two ends.": lambda w, s, top: int(w / s < top + 0.5),
        "The clamp is in steps, so divide by the scale.": lambda w, s, top: int(abs(w) < top + 0.5),
    },
)

_SCALE_SLOPE = Exercise(
    "w scale top",
    by_hand=[(0.3, 0.5, 1, 0.4), (0.7, 0.5, 1, -0.4), (0.8, 0.5, 1, 1), (-2.0, 0.5, 3, -3)],
    generate=_weights,
    reference=lambda w, s, top: _slope(w, s, top, 0, _NUDGE),
    slips={
        "Inside the clamp, a larger scale also makes w / scale smaller.": _code,
        "Past the clamp the code is fixed, so only the outer factor counts.": (
            lambda w, s, top: _code(w, s, top) - w / s
        ),
        "The clamp moves with the scale, so a clamped weight has a slope too.": (
            lambda w, s, top: (round(w / s) - w / s) * (abs(w / s) < top + 0.5)
        ),
    },
    absolute_error=1e-5,
)


def _code_histories(random: Random) -> Iterator[tuple[list[int]]]:
    for length, top, _ in product((1, 2, 3, 5, 8, 12), (1, 3), range(3)):
        yield ([random.randint(-top, top) for _ in range(length)],)


def _peaks_and_dips(codes: Sequence[int]) -> int:
    """Drop the repeats, and count the codes that are above both neighbours or below both."""
    distinct = [codes[0], *(new for old, new in pairwise(codes) if new != old)]
    triples = zip(distinct, distinct[1:], distinct[2:], strict=False)
    return sum(code > max(left, right) or code < min(left, right) for left, code, right in triples)


_FLIPS_BACK = Exercise(
    "codes",
    by_hand=[([0, 1, 0, 1], 2), ([-1, 0, 1], 0), ([0, 1, 1, 1, 0, 0], 1), ([1], 0)],
    generate=_code_histories,
    reference=_peaks_and_dips,
    slips={
        "Count only the changes that go against the one before.": (
            lambda codes: sum(a != b for a, b in pairwise(codes))
        ),
        "A code may rest for some steps before it turns back.": (
            lambda codes: sum(a * b < 0 for a, b in pairwise(q - p for p, q in pairwise(codes)))
        ),
    },
)

EXERCISES = {"weight_slope": _WEIGHT_SLOPE, "scale_slope": _SCALE_SLOPE, "flips_back": _FLIPS_BACK}
