"""The table of all ops that qlab translates, and the checks around each translation."""

import numpy as np

from qlab import Error
from qlab_onnx.read import (
    blocked_weights,
    contrib,
    conversions,
    elementwise_and_movement,
    indexing,
    layers,
    resize,
    sequences,
)
from qlab_onnx.read.translation import Translation, UnsupportedError

TRANSLATORS = {
    **layers.TRANSLATORS,
    **conversions.TRANSLATORS,
    **blocked_weights.TRANSLATORS,
    **elementwise_and_movement.TRANSLATORS,
    **indexing.TRANSLATORS,
    **resize.TRANSLATORS,
    **sequences.TRANSLATORS,
    **contrib.TRANSLATORS,
}
# The attributes that change nothing in what is translated, each with the reason.
_NO_EFFECT: dict[str, dict[str, str]] = {
    "BatchNormalization": {"momentum": "is for training"},
    "Cast": {"round_mode": "is for a cast to float8e8m0"},
    "CastLike": {"round_mode": "is for a cast to float8e8m0"},
    "Dropout": dict.fromkeys(("ratio", "seed"), "is for training"),
    "MaxPool": {"storage_order": "is for the indices"},
    "Range": {"stash_type": "is for 16-bit floats"},
    "Resize": {
        "cubic_coeff_a": "is for the cubic mode",
        "exclude_outside": "is for windows of more than two pixels",
        "extrapolation_value": "is for tf_crop_and_resize",
        "nearest_mode": "is for the nearest mode",
    },
}
# ONNX Runtime takes a 2 for true in some of these, and for false in others.
_FLAGS = """
    allowzero count_include_pad detect_negative detect_positive exclude_outside exclusive
    interleaved is_causal keepdims linear_before_reset noop_with_empty_axes reverse saturate
"""


def translate(t: Translation) -> None:
    """Make the nodes that stand for `t`. Raise `UnsupportedError` if none would mean the same."""
    for name in _FLAGS.split():
        if t.attrs.get(name, 0) not in (0, 1):
            raise t.unimplemented(name)
    try:
        with np.errstate(all="ignore"):
            TRANSLATORS[t.kind](t)
    except (LookupError, ValueError, TypeError, ArithmeticError) as problem:
        # Translators take a node to be sound, and an axis or a list of a wrong size ends up here.
        inputs = ", ".join(t.tensors[name].describe() for name in t.inputs[:9] if name)
        raise Error(f"Its settings do not fit its inputs, which are {inputs}: {problem}.") from None
    for name in t.attrs:
        # Names with two underscores are set aside for the notes of tools.
        if not (name in t.asked or name in _NO_EFFECT.get(t.kind, ()) or name.startswith("__")):
            raise t.unimplemented(name)
    written = {name for node in t.nodes for name in node.outputs}
    if missing := [name for name in t.outputs if name not in written]:
        raise UnsupportedError(f"its output {missing[0]!r} is not implemented")
