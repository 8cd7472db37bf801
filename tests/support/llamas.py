"""Tiny Hugging Face folders with random weights. This file needs neither qlab nor torch.

tools/record_transformers.py runs the `VARIANTS` in `transformers`, and stores their logits.
"""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

RECORDED = Path(__file__).parent.parent / "data" / "llama_logits.npz"
TOKENS = np.random.RandomState(0).randint(0, 96, (2, 24))

CONFIG = {
    "model_type": "llama",
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS = {
    "tied": {},
    "untied": {"tie_word_embeddings": False, "num_key_value_heads": 4},
    "bfloat16 in shards": {"dtype": "bfloat16", "shards": 3},
    "float16": {"dtype": "float16"},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "wide heads": {"head_dim": 16, "num_key_value_heads": 1},
    "linear rope": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "llama3 rope": {
        "rope_scaling": {"rope_type": "llama3", "original_max_position_embeddings": 48, **_LLAMA3}
    },
    "rope parameters": {"rope_parameters": {"rope_type": "default", "rope_theta": 30.0}},
    "mistral": {"model_type": "mistral", "sliding_window": None},
    "qwen2": {"model_type": "qwen2"},
}


def random_weights(config):
    """Return weights under Hugging Face's names, large enough for every part to matter."""
    width, hidden, heads = (
        config[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    depth = config.get("head_dim", width // heads)
    queries, keys = heads * depth, config["num_key_value_heads"] * depth
    has_bias = config.get("attention_bias", False)
    layers = {
        "self_attn.q_proj": (queries, width, has_bias or config["model_type"] == "qwen2"),
        "self_attn.k_proj": (keys, width, has_bias or config["model_type"] == "qwen2"),
        "self_attn.v_proj": (keys, width, has_bias or config["model_type"] == "qwen2"),
        "self_attn.o_proj": (width, queries, has_bias),
        "mlp.gate_proj": (hidden, width, config.get("mlp_bias")),
        "mlp.up_proj": (hidden, width, config.get("mlp_bias")),
        "mlp.down_proj": (width, hidden, config.get("mlp_bias")),
    }
    normal = np.random.RandomState(1).normal  # whose numbers never change between versions
    weights = {"model.embed_tokens.weight": normal(0, 0.3, (config["vocab_size"], width))}
    for block in range(config["num_hidden_layers"]):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            weights[f"model.layers.{block}.{norm}.weight"] = normal(1, 0.2, width)
        for layer, (rows, columns, is_biased) in layers.items():
            name = f"model.layers.{block}.{layer}"
            weights[f"{name}.weight"] = normal(0, columns**-0.5, (rows, columns))
            if is_biased:
                weights[f"{name}.bias"] = normal(0, 0.3, rows)
    weights["model.norm.weight"] = normal(1, 0.2, width)
    if not config["tie_word_embeddings"]:
        weights["lm_head.weight"] = normal(0, 0.3, (config["vocab_size"], width))
    return weights


def write_folder(folder, *, dtype="float32", shards=1, edit=None, **changes):
    """Write `CONFIG` with some changes, and its weights. `edit` may change those in place."""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    config = CONFIG | changes
    (folder / "config.json").write_text(json.dumps(config))
    kind = getattr(ml_dtypes, dtype, dtype)
    weights = {name: values.astype(kind) for name, values in random_weights(config).items()}
    if edit:
        edit(weights)
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    places = {name: files[index % shards] for index, name in enumerate(weights)}
    for file in files:
        own = {name: values for name, values in weights.items() if places[name] == file}
        save_file(own, folder / file, {"format": "pt"})
    if shards > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder
