"""Translating ONNX's ops on sequences of tokens or time steps."""

from qlab_onnx.names import SCORE_STAGES
from qlab_onnx.read.translation import Translation, Translator

# ONNX's numbers for float32, float16 and float64. Any of them gives the same, to rounding error.
_SOFTMAX_TYPES = (1, 10, 11)


def _attention(t: Translation) -> None:
    y, present_key, present_value, scores = map(t.output, range(4))
    gives_cache = bool(present_key or present_value)
    stage = SCORE_STAGES[t.require("qk_matmul_output_mode", *range(len(SCORE_STAGES)))]
    t.require("softmax_precision", *_SOFTMAX_TYPES)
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


TRANSLATORS: dict[str, Translator] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
}
