"""Translating ONNX's ops on sequences of tokens or time steps."""

from typing import Any

from qlab_onnx.names import RECURRENT_LAYERS, SCORE_STAGES
from qlab_onnx.read.translation import Translation, Translator

# ONNX's numbers for float32, float16 and float64. Any of them gives the same, to rounding error.
_SOFTMAX_TYPES = (1, 10, 11)
# The activations of one direction that are implemented. The first are the default.
_ACTIVATIONS = {
    "LSTM": (["sigmoid", "tanh", "tanh"],),
    "GRU": (["sigmoid", "tanh"],),
    "RNN": (["tanh"], ["relu"]),
}
_STATE_INPUTS = (5, 6)


def _attention(t: Translation) -> None:
    y, present_key, present_value, scores = map(t.output, range(4))
    gives_cache = bool(present_key or present_value)
    stage = SCORE_STAGES[t.require("qk_matmul_output_mode", *range(len(SCORE_STAGES)))]
    t.require("softmax_precision", *_SOFTMAX_TYPES)
    if t.attr("softcap", 0) < 0:  # ONNX Runtime would ignore it
        raise t.unimplemented("softcap")
    attrs = {
        "heads": t.attr("q_num_heads", 0),
        "kv_heads": t.attr("kv_num_heads", 0),
        "scale": t.attr("scale"),
        "causal": t.attr("is_causal", 0),
        "window": (t.attr("left_window_size", -1), t.attr("right_window_size", -1)),
        "softcap": t.attr("softcap", 0),
        "gives_cache": gives_cache,
        "gives_scores": stage if scores else "none",
    }
    cache = (present_key or t.new_tensor(), present_value or t.new_tensor()) if gives_cache else ()
    t.add("attention", t.inputs, (y, *cache, *filter(None, [scores])), attrs)


def _rotary_embedding(t: Translation) -> None:
    t.result(
        "rotary_embedding",
        *t.inputs,
        heads=t.attr("num_heads", 0),
        interleaved=t.attr("interleaved", 0),
        rotary_depth=t.attr("rotary_embedding_dim", 0),
    )


def _recurrent(t: Translation) -> None:
    """qlab's layers have time first, so the layout with the batch first is transposed."""
    t.attr("hidden_size")  # the weights tell
    t.require("input_forget", 0)
    op, attrs = RECURRENT_LAYERS[t.kind], _recurrent_attrs(t)
    wanted = [t.output(position) for position in range(3 if t.kind == "LSTM" else 2)]
    if t.require("layout", 0, 1) == 0:
        return t.add(op, t.inputs, tuple(name or t.new_tensor() for name in wanted), attrs)
    inputs = tuple(
        t.step("transpose", name, t.constant([1, 0, 2]))
        if name and i in (0, *_STATE_INPUTS)
        else name
        for i, name in enumerate(t.inputs)
    )
    t.add(op, inputs, results := tuple(t.new_tensor() for _ in wanted), attrs)
    for position, (result, name) in enumerate(zip(results, wanted, strict=True)):
        if name:
            order = t.constant([1, 0, 2] if position else [2, 0, 1, 3])
            t.add("transpose", (result, order), (name,), {})
    return None


def _recurrent_attrs(t: Translation) -> dict[str, Any]:
    direction = t.require("direction", "forward", "reverse", "bidirectional")
    attrs = {"direction": direction, "clip": t.attr("clip")}
    stated = [name.decode(errors="replace").lower() for name in t.attr("activations", [])]
    # Exporters also list an RNN's activation twice where it has one direction.
    if stated and not any(stated in (each, 2 * each) for each in _ACTIVATIONS[t.kind]):
        raise t.unimplemented("activations")
    if t.kind == "GRU":
        attrs["linear_before_reset"] = t.attr("linear_before_reset", 0)
    if t.kind == "RNN":
        attrs["nonlinearity"] = stated[0] if stated else "tanh"
    return attrs


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(RECURRENT_LAYERS, _recurrent),
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
}
