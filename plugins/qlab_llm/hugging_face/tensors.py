"""A folder's safetensors files, as float32 weights with GGUF's names and order of rows."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes  # noqa: F401  # it teaches NumPy the name "bfloat16", which safetensors asks for
import numpy as np
from safetensors import SafetensorError, safe_open

from qlab import Array, Error, Tensor, current_limits, progress
from qlab_llm.hugging_face.files import damaged, json_of
from qlab_llm.llama.settings import Settings
from qlab_llm.llama.weights import Weight
from qlab_llm.metadata import UnsupportedError

INDEX, SINGLE_FILE = "model.safetensors.index.json", "model.safetensors"

_NAME = re.compile(r"(model\.)?(layers\.(?P<block>\d+)\.)?(?P<layer>.+)\.(?P<role>weight|bias)")
_LAYERS = {
    "embed_tokens": "token_embd",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "norm": "output_norm",
    "lm_head": "output",
}


def shards_named_in(index: Path) -> list[str]:
    """Give the names of the files over which an index spreads the weights."""
    places = json_of(index).get("weight_map")
    names = list(places.values()) if isinstance(places, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise Error(f"its {INDEX} must name files of the same folder in its weight_map.")
    return sorted(set(names))


def read_weights(folder: Path, settings: Settings) -> dict[str, Weight]:
    """Give all weights by their GGUF names. Only one at a time is in memory twice."""
    files = _files(folder)
    total = sum(file.stat().st_size for file in files)
    current_limits().check("file_bytes", total, "The size in bytes of its weights")
    weights = {}
    with progress("Reading", total, " bytes") as advance:
        for own_name, stored in (pair for file in files for pair in _stored_tensors(file)):
            name = _gguf_name(own_name)
            if name in weights:
                raise Error(f"it has the tensor {own_name} twice.")
            is_turned = name.split(".")[-2] in ("attn_q", "attn_k") and settings.turns_neighbours
            rows = _paired_as_neighbours(stored, settings.depth) if is_turned else stored
            weights[name] = float_weight(name, rows)
            advance(stored.nbytes)
    return weights


def float_weight(name: str, values: Array) -> Weight:
    """Give values as a weight of the type F32."""
    floats = values.astype(np.float32)
    floats.flags.writeable = False  # so that the constant need not copy it again
    return Weight(Tensor(name, data=floats), "F32", floats.shape)


def _files(folder: Path) -> list[Path]:
    if (folder / SINGLE_FILE).is_file():
        return [folder / SINGLE_FILE]
    if not (folder / INDEX).is_file():
        raise Error(
            f"it has neither {SINGLE_FILE} nor {INDEX}. Weights in a .bin or .pth file are a "
            "pickle, which could run any code, so qlab never loads them. Save them as safetensors."
        )
    names = shards_named_in(folder / INDEX)
    if missing := [name for name in names if not os.path.isfile(folder / name)]:  # noqa: PTH113
        raise Error(f"its shard {missing[0]} is missing. Copy or download the folder again.")
    return [folder / name for name in names]


def _stored_tensors(file: Path) -> Iterator[tuple[str, Array]]:
    try:
        with safe_open(file, "numpy", backend="pread") as stored:
            names = stored.offset_keys()
            current_limits().check("nodes", len(names), f"The number of tensors in {file.name}")
            for name in names:
                if name.endswith("rotary_emb.inv_freq"):  # older folders have it; config.json rules
                    continue
                part = stored.get_slice(name)
                if (kind := part.get_dtype()) not in ("F32", "F16", "BF16"):
                    raise UnsupportedError(f"the type {kind} of {name} is not implemented")
                if not part.get_shape() or 0 in part.get_shape():
                    raise Error(f"its tensor {name} has the shape {part.get_shape()}.")
                yield name, stored.get_tensor(name)
    except (SafetensorError, OSError) as problem:
        raise damaged(file, problem) from None


def _gguf_name(name: str) -> str:
    parts = _NAME.fullmatch(name)
    if not parts or parts["layer"] not in _LAYERS:
        raise UnsupportedError(f"the part that its tensor {name} plays is not implemented")
    block = f"blk.{parts['block']}." if parts["block"] else ""
    return f"{block}{_LAYERS[parts['layer']]}.{parts['role']}"


def _paired_as_neighbours(rows: Array, depth: int) -> Array:
    """Reorder each head's rows from a0 a1 ... b0 b1 ... to a0 b0 a1 b1 ...

    Hugging Face rotates value i of a head together with value i + depth / 2, and GGUF's Llama
    rotates neighbours. Queries and keys are reordered alike, so their products stay the same.
    """
    if len(rows) % depth:
        return rows  # which is refused for its shape, later
    return rows.reshape(len(rows) // depth, 2, depth // 2, -1).swapaxes(1, 2).reshape(rows.shape)
