"""Each lesson ends by sending the reader to find something in the real code. It must be there."""

import pytest

import qlab
from support.student import Lesson

# For each lesson: its words, and the code that answers them.
TO_FIND = {
    1: {
        "the division by the scale": "divided(floats, scales)",
        "the rounding": "round_to_whole(",
        "the zero point being added": "+ params.spread(params.zero_points(",
    },
    2: {"where the codes are widened": "np.subtract(levels, zero_points, dtype=exact)"},
    3: {"the activation is all in `output_clamp`": "output_clamp(site, activation="},
    4: {"one on real values": "def _compare_real_values", "one on codes": "def _compare_codes"},
    5: {"where a node waits": "waiting=True", "the `return None`": "return None"},
    6: {
        "the check that no scale is negative": 'Check("the smallest scale"',
        "without a zero point": "if chain.sub is None:",
        "with the subtraction moved": 'elif subtract == "move":',
        "with it kept in front": 'b.op("relu", centered',
    },
    7: {
        "Inside `unclamped`": "def unclamped(",
        "find the accumulator": "accumulator = accumulated(",
        "the rescaling": "rescaled(",
        "the output's zero point": "+ z_y)",
    },
    8: {
        "find its two roundings": "shift_half_up(x, MANTISSA_BITS)",
        "the one line by which ties away from zero differ": "shift_half_up(values - ",
    },
    9: {"needs a range": "with no range", "a kernel must accept": "kernel_and_tensors("},
    10: {
        "every input comes from a `dequantize`": "inputs with no codes",
        "the result goes into a `quantize`": '"==", "quantize"',
        "the bias gets the accumulator's scale": "bias_params(",
    },
    11: {"counts in from each end": "np.cumsum(values.counts[::-1])"},
    12: {"must share its parameters": "def _tied_to", "the biases of the": "rescaled_bias("},
    13: {"an output with another scale": "over=s_y", "through `watch`": "watch("},
    14: {"first corrected for the errors so far": "wanted = ", "then rounded": "nearest(wanted"},
    16: {"the loop that takes them": "if saved < needed:", "their 8 bits back": "chosen.remove("},
    17: {
        "the block's shape": "block=(1, 32)",
        "the rule that chooses its scale": "scale_rule=extreme_on_lowest",
        "two codes go into each byte": "def pack(",
    },
    18: {
        "it finds the exponent": "exponent = ",
        "rounds to a whole number of steps": "np.rint(",
        "where the steps stop shrinking": "np.maximum(exponent, self._facts.minexp)",
    },
    19: {"the headroom that is added": "inputs + headroom *", "quiet in calibration": "quiet in"},
    20: {"the table of levels": "_TABLE = (", "a block's 18 bytes": '("places", "u1", 16)'},
    21: {
        "one row for each token": "x.reshape(-1, length)",
        "comes from its largest magnitude": "reach = np.abs(sample).max(",
    },
    22: {
        "the loop from the last node to the first": "reversed(nodes)",
        "where the gradient passes the rounding": "straight_through(",
        "the sum for a tensor that several nodes read": "gradients[name] + dx",
    },
}


@pytest.mark.parametrize("number", TO_FIND)
def test_the_code_has_what_the_reader_is_to_find(number):
    with qlab.Registry().activate():
        lesson = Lesson(number)
        code = lesson.run("qlab.source(").code
    for words, answer in TO_FIND[number].items():
        lesson.says(words)
        assert answer in code


@pytest.mark.parametrize(
    ("number", "name", "answer"),
    [
        (0, "conv2d", "def prepare_conv"),
        (2, "dequantize", "dequantize("),
        (3, "quantized_relu6", "minmax_code("),
        (8, "up", "shifted right, ties up"),
        (8, "float32", "ties to even"),
        (9, "to-integer", '"quantize-nodes"'),
        *((11, name, f"def {name}(") for name in ("minmax", "mse", "entropy")),
    ],
)
def test_the_other_code_that_a_lesson_points_to(number, name, answer):
    Lesson(number).says(f'"{name}"')
    assert answer in qlab.source(name).code
