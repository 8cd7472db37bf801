"""A folder's config.json, put into GGUF's keys. An option that we lack is refused by its name."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab import Array, Error
from qlab_llm.metadata import ARCHITECTURE, UnsupportedError

# By model_type: GGUF's architecture, and the class in `transformers` that predicts the next token.
_FAMILIES = {
    "llama": ("llama", "LlamaForCausalLM"),
    "mistral": ("llama", "MistralForCausalLM"),
    "qwen2": ("qwen2", "Qwen2ForCausalLM"),
}
# Options that may only be left out, or have one of these values.
_USUAL_VALUES = {
    "hidden_act": ("silu", "swish"),
    "quantization_config": (),
    "rope_interleaved": (False,),
    "use_sliding_window": (False,),
    "partial_rotary_factor": (1,),
    "is_causal": (True,),
}


def check_supported(config: Mapping[str, Any]) -> None:
    """Raise `UnsupportedError` for another architecture, or for an option that we lack."""
    family = config.get("model_type")
    if not isinstance(family, str) or family not in _FAMILIES:
        raise UnsupportedError(
            f"its architecture {family!r} is not implemented, only {', '.join(_FAMILIES)} are"
        )
    if (classes := config.get("architectures")) not in (None, [_FAMILIES[family][1]]):
        raise UnsupportedError(f"its architecture {classes} is not implemented")
    if "AutoModelForCausalLM" in str(config.get("auto_map")):
        raise UnsupportedError("its auto_map names code of its own, which qlab never runs")
    rope = _rope(config)
    for option, usual in _USUAL_VALUES.items():
        if (value := rope.get(option, config.get(option))) not in (None, *usual):
            raise UnsupportedError(f"its option {option} = {value!r:.60} is not implemented")
    if rope["rope_type"] not in ("default", "linear", "llama3"):
        raise UnsupportedError(f"its rope scaling {rope['rope_type']!r} is not implemented")
    has_window = family == "mistral" and config.get("sliding_window", 4096) is not None
    if has_window and _size(config, "sliding_window", 4096) < _context_length(config):
        raise UnsupportedError("its option sliding_window is not implemented")


def keys_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Give GGUF's keys for the model's sizes and constants."""
    architecture, rope = _FAMILIES[config["model_type"]][0], _rope(config)
    width, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    depth = _size(config, "head_dim", width // heads)
    keys = {
        "block_count": _size(config, "num_hidden_layers"),
        "context_length": _context_length(config),
        "embedding_length": width,
        "feed_forward_length": _size(config, "intermediate_size"),
        "attention.head_count": heads,
        "attention.head_count_kv": _size(config, "num_key_value_heads", heads),
        "attention.layer_norm_rms_epsilon": _real(config, "rms_norm_eps", 1e-6),
        "attention.key_length": depth,
        "attention.value_length": depth,
        "rope.dimension_count": depth,
        "rope.freq_base": _real(rope, "rope_theta"),
        "vocab_size": _size(config, "vocab_size"),
    }
    if rope["rope_type"] == "linear":
        keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": _real(rope, "factor")}  # type: ignore[dict-item]
    return {ARCHITECTURE: architecture} | {f"{architecture}.{k}": v for k, v in keys.items()}


def biased_layers(config: Mapping[str, Any]) -> list[str]:
    """Give GGUF's names for the layers of a block to which `transformers` adds a bias."""
    if config["model_type"] == "qwen2":
        return ["attn_q", "attn_k", "attn_v"]
    attention, feed_forward = ("q", "k", "v", "output"), ("gate", "up", "down")
    return [
        *(f"attn_{name}" for name in attention if config.get("attention_bias")),
        *(f"ffn_{name}" for name in feed_forward if config.get("mlp_bias")),
    ]


def rope_factors(config: Mapping[str, Any], depth: int) -> Array | None:
    """Give how many times slower each rotation is under Llama 3's scaling, if that is in use.

    A rotation that made few turns in the context of training is slowed by the whole factor. One
    that made many is left alone. In between, the two speeds are blended.
    """
    if (rope := _rope(config))["rope_type"] != "llama3":
        return None
    speeds = _real(rope, "rope_theta") ** -(np.arange(0, depth, 2) / depth)
    turns = _size(rope, "original_max_position_embeddings") * speeds / (2 * math.pi)
    few, many = _real(rope, "low_freq_factor"), _real(rope, "high_freq_factor")
    if few >= many:
        raise Error("the low_freq_factor in its config.json must be below the high_freq_factor.")
    shares_kept = np.interp(turns, (few, many), (0, 1))
    return np.asarray(1 / (shares_kept + (1 - shares_kept) / _real(rope, "factor")), np.float32)


def _rope(config: Mapping[str, Any]) -> dict[str, Any]:
    """Give the rotation's settings, which the versions of `transformers` keep in several places."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(given, dict):
        raise Error(f"the rope scaling in its config.json must be keys and values, not {given!r}.")
    if "factor" in given and not given.keys() & {"type", "rope_type"}:
        raise Error("the rope scaling in its config.json has a factor, but no rope_type.")
    theta = config.get("rope_theta", 10_000)
    return {"rope_theta": theta, "rope_type": given.get("type", "default"), **given}


def _context_length(config: Mapping[str, Any]) -> int:
    return _size(config, "max_position_embeddings", 2048)


def _size(config: Mapping[str, Any], key: str, default: int | None = None) -> int:
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or not 0 < value < 2**32:
        raise Error(f"the {key} in its config.json must be a size, but is {value!r:.40}.")
    return value


def _real(config: Mapping[str, Any], key: str, default: float | None = None) -> float:
    """Give a positive number, rounded to float32 as a GGUF file holds it."""
    value: Any = config.get(key, default)
    if type(value) not in (int, float) or not 1e-30 < value < 1e30:
        raise Error(f"the {key} in its config.json must be above 0, but is {value!r:.40}.")
    return float(np.float32(value))
