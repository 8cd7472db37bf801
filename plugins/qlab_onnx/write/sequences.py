"""Writing the ops on sequences of tokens or time steps."""

from typing import Any

from onnx import TensorProto

from qlab import Error, Node
from qlab_onnx.names import RECURRENT_LAYERS, SCORE_STAGES
from qlab_onnx.write.emitter import Emitter


def write_attention(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add an Attention. An attribute at its default is left out, since older opsets lack some."""
    ours, (query, key, value, mask, *others) = node.attrs, inputs
    attrs: dict[str, Any] = {"is_causal": int(ours["causal"]), "softcap": ours["softcap"] or None}
    attrs["scale"] = ours["scale"]
    if _is_joined(e, node):
        attrs |= {"q_num_heads": ours["heads"], "kv_num_heads": ours["kv_heads"] or ours["heads"]}
    for side, size in zip(("left", "right"), ours["window"], strict=True):
        if size >= 0 and not (side == "right" and ours["causal"]):
            attrs[f"{side}_window_size"] = size
    if ours["gives_scores"] != "none":
        attrs["qk_matmul_output_mode"] = SCORE_STAGES.index(ours["gives_scores"])
    if not ours["gives_cache"] and (others[0] or len(outputs) > 1):
        # ONNX Runtime takes past keys only from a node that gives the present ones.
        cache = [e.fresh(), e.fresh()] if others[0] else ["", ""]
        outputs = [outputs[0], *cache, *outputs[1:]]
    if mask and _sizes(e, node.inputs[3])[-2:-1] != _sizes(e, node.inputs[0])[-2:-1]:
        # ONNX Runtime wants a row for each query, though ONNX lets one row broadcast.
        queries = e.add("Shape", [query], start=-2, end=-1)
        mask = e.add("Expand", [mask, e.add("Concat", [queries, e.constant([1])], axis=0)])
    if others[2]:
        others[2] = e.int64s(others[2])
    e.add("Attention", [query, key, value, mask, *others], outputs, **attrs)


def write_rotary_embedding(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add a RotaryEmbedding, which takes its positions or its angles for every sample."""
    x, cos, sin, positions = inputs
    sizes, given = _sizes(e, node.inputs[0]), _sizes(e, node.inputs[3] or node.inputs[1])
    if positions:
        positions = e.int64s(positions, keeps_shape=True)
    if given[:2] != (sizes[0], sizes[-2]):
        shape = e.add("Gather", [e.add("Shape", [x]), e.constant([0, len(sizes) - 2])])
        if positions:
            positions = e.add("Expand", [positions, shape])
        else:
            shape = e.add("Concat", [shape, e.constant([1])], axis=0)
            cos, sin = (e.add("Expand", [table, shape]) for table in (cos, sin))
    e.add(
        "RotaryEmbedding",
        [x, cos, sin, positions],
        outputs,
        num_heads=node.attrs["heads"] if _is_joined(e, node) else None,
        interleaved=int(node.attrs["interleaved"]),
        rotary_embedding_dim=node.attrs["rotary_depth"],
    )


def write_recurrent(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add an LSTM, a GRU or an RNN."""
    (kind,) = (kind for kind, op in RECURRENT_LAYERS.items() if op == node.op)
    attrs = {"direction": node.attrs["direction"], "clip": node.attrs["clip"]}
    if not isinstance(units := _sizes(e, node.inputs[2])[-1], int):
        raise Error("The number of its units is not known.")
    if kind == "GRU":
        attrs["linear_before_reset"] = int(node.attrs["linear_before_reset"])
    if node.attrs.get("nonlinearity") == "relu":
        attrs["activations"] = ["Relu"] * (2 if attrs["direction"] == "bidirectional" else 1)
    if (lengths := inputs[4]) and e.types[lengths] != "int32":
        lengths = e.add("Cast", [lengths], to=TensorProto.INT32)
    e.add(kind, [*inputs[:4], lengths, *inputs[5:]], outputs, hidden_size=units, **attrs)


def _sizes(e: Emitter, name: str) -> tuple[Any, ...]:
    """Give a tensor's sizes. Two open ones are equal only if they are known to be."""
    if (sizes := e.graph.tensors[name].symbolic_shape) is None:
        raise Error(f"The number of axes of {name!r} is not known.")
    return tuple(sizes)


def _is_joined(e: Emitter, node: Node) -> bool:
    """Tell whether a node's first input is (batch, tokens, heads * depth)."""
    return len(_sizes(e, node.inputs[0])) == 3
