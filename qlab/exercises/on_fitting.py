"""The exercises of lesson 16, on fitting a model on a microcontroller."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise, product
from random import Random

from qlab.exercises.checker import Exercise

Shape = tuple[int, ...]


def _layer_shapes(random: Random) -> Iterator[tuple[Shape, Shape]]:
    for channels, inputs in product((1, 2, 7), (1, 3, 4, 16)):
        window, image = ([random.randint(1, most) for _ in "hw"] for most in (5, 9))
        yield (channels, *window, inputs), (*image, channels)


def _count_by_output(weights: Shape, output: Shape) -> int:
    """Visit each output value, and count the weights of its channel."""
    return sum(math.prod(weights[1:]) for _ in product(*map(range, output)))


_MULTIPLY_ADDS = Exercise(
    "weights_shape output_shape",
    by_hand=[
        ((12, 3, 3, 1), (8, 8, 12), 6912),  # 768 outputs, each from 9 weights
        ((2, 1, 3, 5), (4, 1, 2), 120),  # 8 outputs, each from 15
    ],
    generate=_layer_shapes,
    reference=_count_by_output,
    slips={
        "That is the number of weights. Each is used at every position.": lambda w, y: math.prod(w),
        "Both shapes have the channels. Count them once.": lambda w, y: math.prod(w) * math.prod(y),
        "A window reaches over all input channels.": lambda w, y: math.prod(y) * w[1] * w[2],
        "Each output channel has a sum of its own.": lambda w, y: y[0] * y[1] * math.prod(w[1:]),
    },
)


def _chains(random: Random) -> Iterator[tuple[list[int]]]:
    for count, most in product((2, 3, 4, 6, 9), (9, 99, 999, 999)):
        yield ([random.randint(1, most) for _ in range(count)],)


def _peak_by_running(sizes: Sequence[int]) -> int:
    """Run the chain: take room for each layer's output, and then give back that of its input."""
    in_use = peak = sizes[0]
    for read, written in pairwise(sizes):
        in_use += written
        peak = max(peak, in_use)
        in_use -= read
    return peak


_PEAK_BYTES = Exercise(
    "sizes",
    by_hand=[
        ([64, 768, 768, 192, 10], 1536),
        ([500, 10, 300, 300], 600),
        ([9, 8, 1], 17),
    ],
    generate=_chains,
    reference=_peak_by_running,
    slips={
        "A tensor's room is free again once it has been read.": sum,
        "A layer needs its input and its output at once.": max,
        "The two largest tensors may never be alive together.": lambda s: sum(sorted(s)[-2:]),
    },
)


def _choices(random: Random) -> Iterator[tuple[list[int], list[int], int]]:
    for count, _ in product((1, 2, 3, 5, 7), range(4)):
        savings, harms = ([random.randint(1, 99) for _ in range(count)] for _ in "sh")
        if len(set(map(Fraction, harms, savings))) == count:  # no ties
            just_enough = savings[_best_first(savings, harms, 1)[0]]
            for needed in (0, 1, just_enough, random.randint(1, sum(savings)), sum(savings)):
                yield savings, harms, needed


def _best_first(savings: Sequence[int], harms: Sequence[int], needed: int) -> list[int]:
    """Search those that are left for the most bytes per harm, for as long as bytes are needed."""
    left, chosen = set(range(len(savings))), []
    while needed > 0:
        chosen.append(best := max(left, key=lambda layer: Fraction(savings[layer], harms[layer])))
        left.remove(best)
        needed -= savings[best]
    return chosen


def _taken_by(rank: Callable[[int, int], float], spare: int = 0) -> Callable[..., list[int]]:
    """Make an answer that sorts by `rank(saving, harm)`, and wants `spare` bytes too many."""

    def answer(savings: Sequence[int], harms: Sequence[int], needed: int) -> list[int]:
        order = sorted(range(len(savings)), key=lambda layer: rank(savings[layer], harms[layer]))
        before = [sum(savings[layer] for layer in order[:place]) for place in range(len(order))]
        return [layer for layer, saved in zip(order, before, strict=True) if saved < needed + spare]

    return answer


_LAYERS_TO_NARROW = Exercise(
    "savings harms needed",
    by_hand=[
        ([10, 100, 40], [1, 5, 8], 105, [1, 0]),  # harm per byte: 0.1, 0.05 and 0.2
        ([10, 100, 40], [1, 5, 8], 100, [1]),
        ([50, 20], [10, 2], 15, [1]),  # 0.2 and 0.1
    ],
    generate=_choices,
    reference=_best_first,
    slips={
        "A small harm is no bargain if it saves few bytes.": _taken_by(lambda _, harm: harm),
        "The largest layer may be the most easily harmed.": _taken_by(lambda saving, _: -saving),
        "Start with the least harm per byte.": _taken_by(lambda saving, harm: saving / harm),
        "Stop as soon as exactly enough is saved.": _taken_by(
            lambda saving, harm: harm / saving, spare=1
        ),
    },
)

EXERCISES = {
    "multiply_adds": _MULTIPLY_ADDS,
    "peak_bytes": _PEAK_BYTES,
    "layers_to_narrow": _LAYERS_TO_NARROW,
}
