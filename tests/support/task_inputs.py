"""Random inputs for each exercise, from all that its task's text allows.

They share no code with the checker's cases, and so can judge whether those are enough. A real
number is drawn with all its digits, so it meets a tie only where the task has a rule for ties.
"""

import operator
from functools import partial

import numpy as np

import qlab


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def whole(rng, low, high):
    return int(rng.integers(low, high + 1))


def size(rng, low, high):
    """Draw from 10**low to 10**high, with each power of ten as likely as the next."""
    return float(10 ** rng.uniform(low, high))


def scale(rng):
    return size(rng, -3, 1.3)


def zero_point(rng):
    return pick(rng, -128, 127, 0, *rng.integers(-128, 128, 5).tolist())


def codes(rng, *shape):
    """Draw int8 codes, of which about one in ten is at an end."""
    return rng.integers(-142, 142, shape or whole(rng, 1, 40)).clip(-128, 127).astype(np.int8)


def reals(rng, *shape):
    return (rng.normal(size=shape) + pick(rng, 0, 0, 3, -3)) * size(rng, -2, 2)


def smoothing_factors(rng):
    channels = whole(rng, 1, 9)
    x, weights = (reals(rng, whole(rng, 1, 9), channels) for _ in range(2))
    return x, weights, pick(rng, 0.0, 1.0, rng.random(), rng.random())


def fold_factors(rng):
    channels = whole(rng, 1, 9)
    weights, factors = reals(rng, whole(rng, 1, 9), channels), 10 ** rng.uniform(-1, 2, channels)
    return reals(rng, channels), reals(rng, channels), weights, factors


def to_code(rng):
    step = 2.0 ** whole(rng, -6, 3)
    x, step = pick(rng, (whole(rng, -1200, 1200) / 4 * step, step), (reals(rng, 1)[0], scale(rng)))
    return float(x), step, zero_point(rng)


def choose_parameters(rng):
    low, high = -size(rng, -3, 2), size(rng, -3, 2)
    return pick(rng, (low, high), (low, high), (0.0, high), (low, 0.0))


def codes_with_parameters(rng):
    return codes(rng), scale(rng), zero_point(rng)


def to_real_rows(rng):
    rows = whole(rng, 1, 6)
    return codes(rng, rows, whole(rng, 1, 6)), np.array([scale(rng) for _ in range(rows)])


def runs_once(rng):
    names = [f"given{i}" for i in range(4)]
    constants, nodes = [name for name in names if rng.random() < 0.7], []
    for i in range(whole(rng, 1, 9)):
        nodes.append((f"made{i}", [pick(rng, *names) for _ in range(whole(rng, 1, 4))]))
        names.append(f"made{i}")
    return nodes, constants


def minmax_code(rng):
    step = 2.0 ** whole(rng, -4, 1)
    low = whole(rng, -600, 100) / 2 * step
    on_ties = (low + whole(rng, -20, 530) / 2 * step, low, low + 255 * step)
    low, high = sorted(reals(rng, 2).tolist())
    return pick(rng, on_ties, (low + rng.uniform(-0.1, 1.1) * (high - low), low, high))


def parameters_of_relu6(rng):
    steps_to_six = (255, rng.uniform(254, 255.5), rng.uniform(250, 260), rng.uniform(100, 600))
    step = pick(rng, *(6 / steps for steps in steps_to_six), scale(rng))
    return step, pick(rng, -128, -128, -128, -127, zero_point(rng))


def remove_idle_relu6(rng):
    b = qlab.Builder()
    x = b.input("x", "int8", (2,), qlab.QuantParams(*parameters_of_relu6(rng)))
    x = b.op("reshape", x, b.constant([1, 2]))
    activation = pick(rng, "relu6", "relu6", "relu6", *qlab.quant.ACTIVATION_BOUNDS)
    output = qlab.QuantParams(*parameters_of_relu6(rng))
    y = b.op(pick(rng, "add", "mul"), x, x, activation=activation, quant=output)
    return b.build(y), None


def output_type(rng):
    dtype = pick(rng, "int8", "uint8", "int16", "int32", "int64", "float32")
    op, types = pick(
        rng,
        ("add", [dtype, dtype]),
        ("less", [dtype, dtype]),
        ("dequantize", [pick(rng, "int8", "uint8", "int16")]),
        ("reshape", [dtype, "int32"]),
        ("split", ["int32", dtype]),
    )
    return op, [each if rng.random() < 0.8 else None for each in types]


def best_types(rng):
    b, dtype = qlab.Builder(), pick(rng, "int8", "uint8", "int16", "int32", "int64", "float32")
    node = b.build(b.op("abs", b.input("x", "float32", (1,)))).nodes[0]
    return node, [dtype], [None, None]


def relu_first(rng):
    b, x = qlab.Builder(), (rng.normal(size=(30, whole(rng, 1, 5))) * 20).astype(np.float32)
    constant = [pick(rng, 0.0, -scale(rng), *[scale(rng)] * 6) for _ in x[0]]
    constant[0] = constant[0] if any(constant) else 2.0  # with zeros alone, any patch is right
    y, op = b.input("x", "float32", x.shape), pick(rng, None, "add", "sub", *["mul"] * 6)
    return b.build(b.op("relu", b.op(op, y, b.constant(constant)) if op else y)), x


def accumulate(rng):
    x = codes(rng)
    return x, zero_point(rng), codes(rng, len(x)), whole(rng, -(10**6), 10**6)


def two_roundings(rng):
    accumulator = pick(rng, 1, -1) * int(size(rng, -0.3, pick(rng, 2, 9)))
    mantissa = pick(rng, 2**30, 2**30 + 1, 3 * 2**29, 2**31 - 1, whole(rng, 2**30, 2**31 - 1))
    return accumulator, mantissa, whole(rng, 1, pick(rng, 3, 24))


def own_errors(rng):
    ops = [
        partial(pick(rng, operator.add, operator.mul, operator.sub), whole(rng, -3, 3))
        for _ in range(whole(rng, 1, 8))
    ]
    theirs = [whole(rng, -20, 20)]
    for op in ops:
        theirs.append(op(theirs[-1]) + pick(rng, 0, whole(rng, -4, 4)))
    return ops, theirs


def shared_range(rng):
    return ([tuple(sorted(pair)) for pair in reals(rng, whole(rng, 2, 6), 2).tolist()],)


def moved_bounds(rng):
    step, zero = scale(rng), zero_point(rng)
    return *sorted((step * (rng.uniform(-128, 127, 2) - zero)).tolist()), step, zero


def dot_on_codes(rng):
    x, zero, w, _ = accumulate(rng)
    return x, scale(rng), zero, w, scale(rng)


def squared_error(rng):
    high = size(rng, -1, 2)
    return rng.uniform(0, 1.5 * high, whole(rng, 1, 20)), high, 1 + int(size(rng, 0, 2.5))


def trimmed_range(rng):
    spare = whole(rng, 0, 5)
    return reals(rng, 2 * spare + whole(rng, 1, 9)).round(pick(rng, 0, 9)), spare


def sqnr(rng):
    right = reals(rng, whole(rng, 1, 20))
    return right, right + reals(rng, len(right))


def bias_change(rng):
    weights = rng.uniform(-7, 7, (whole(rng, 1, 5), whole(rng, 1, 5)))
    return weights, weights.round(), reals(rng, whole(rng, 1, 5), weights.shape[1])


def multiply_adds(rng):
    channels, *window, height, width = rng.integers(1, 9, 6).tolist()
    return (channels, *window), (height, width, channels)


def weight_on_a_grid(rng):
    top, step = pick(rng, 1, 3, 7, 127), scale(rng)
    return float(rng.uniform(-top - 2, top + 2) * step), step, top


def layers_to_narrow(rng):
    # All differ, since the slip of taking the largest first has no one order otherwise.
    savings = rng.choice(range(1, 30), whole(rng, 1, 9), replace=False).tolist()
    return savings, rng.uniform(0.1, 9, len(savings)).tolist(), whole(rng, 0, sum(savings))


def through_blocks(rng):
    block = whole(rng, 1, 6)
    return reals(rng, block * whole(rng, 1, 4)), block


DRAW_INPUT = {
    "to_code": to_code,
    "choose_parameters": choose_parameters,
    "to_real": codes_with_parameters,
    "to_real_rows": to_real_rows,
    "runs_once": runs_once,
    "relu6_on_codes": codes_with_parameters,
    "minmax_code": minmax_code,
    "real_test": parameters_of_relu6,
    "integer_test": parameters_of_relu6,
    "remove_idle_relu6": remove_idle_relu6,
    "output_type": output_type,
    "rounds_needed": lambda rng: (rng.permutation(whole(rng, 1, 25)).tolist(),),
    "best_types": best_types,
    "relu_for_any_scale": lambda rng: (codes(rng), pick(rng, 1, -1) * scale(rng), zero_point(rng)),
    "relu_first": relu_first,
    "accumulate": accumulate,
    "split_multiplier": lambda rng: (pick(rng, size(rng, -8, 1), 2.0 ** whole(rng, -20, 2)),),
    "round_twice": two_roundings,
    "round_up_twice": two_roundings,
    "own_errors": own_errors,
    "shared_range": shared_range,
    "bias_code": lambda rng: (float(reals(rng, 1)[0]), scale(rng), scale(rng)),
    "moved_bounds": moved_bounds,
    "dot_on_codes": dot_on_codes,
    "squared_error": squared_error,
    "trimmed_range": trimmed_range,
    "sqnr": sqnr,
    "combined_sqnr": lambda rng: (rng.uniform(-20, 90, whole(rng, 1, 12)),),
    "abs_on_codes": lambda rng: (codes(rng), zero_point(rng)),
    "shift_toward_zero": lambda rng: (
        (rng.normal(size=20) * size(rng, 0, 8)).astype(np.int64),
        whole(rng, 0, 24),
    ),
    "channel_codes": lambda rng: (reals(rng, whole(rng, 1, 6), whole(rng, 1, 9)),),
    "bias_change": bias_change,
    "round_with_feedback": lambda rng: (reals(rng, whole(rng, 1, 20)).tolist(),),
    "multiply_adds": multiply_adds,
    "peak_bytes": lambda rng: (rng.integers(1, 50_000, whole(rng, 2, 15)).tolist(),),
    "layers_to_narrow": layers_to_narrow,
    "bits_per_value": lambda rng: (int(size(rng, 0, 4)), int(size(rng, 0, 2.5)), whole(rng, 2, 8)),
    "through_blocks": through_blocks,
    "q4_0_codes": lambda rng: (reals(rng, whole(rng, 1, 32)),),
    "float_levels": lambda rng: (whole(rng, 1, 4), whole(rng, 0, 3)),
    "round_to_float": lambda rng: (float(reals(rng, 1)[0]), whole(rng, 0, 7)),
    "mxfp4_clamp": lambda rng: (reals(rng, whole(rng, 1, 32)),),
    "steps_per_channel": lambda rng: (reals(rng, whole(rng, 1, 9), whole(rng, 1, 9)),),
    "smoothing_factors": smoothing_factors,
    "tensor_bytes": lambda rng: (int(size(rng, 0, 4)), 32 * whole(rng, 1, 300)),
    "read_q4_0": lambda rng: (
        pick(rng, 1, -1) * scale(rng),
        rng.integers(256, size=whole(rng, 1, 16), dtype=np.uint8),
    ),
    "kl_divergence": lambda rng: tuple(rng.dirichlet(np.ones(whole(rng, 2, 9)), 2)),
    "lost_share": lambda rng: (reals(rng, whole(rng, 1, 6), whole(rng, 1, 9)) ** 5,),
    "dynamic_layer": lambda rng: (reals(rng, whole(rng, 1, 5), 4), reals(rng, whole(rng, 1, 5), 4)),
    "fold_factors": fold_factors,
    "weight_slope": weight_on_a_grid,
    "scale_slope": weight_on_a_grid,
    "flips_back": lambda rng: (rng.integers(-2, 3, whole(rng, 1, 30)).tolist(),),
}
