"""Writing the ops that pick, place or count values by their positions."""

from qlab import Node
from qlab_onnx.write.emitter import Emitter, OpsetTooOldError

_FIRST_WITH_MIN_AND_MAX = 18  # as a scatter's reduction


def write_gather_nd(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add a GatherND."""
    indices = e.int64s(inputs[1], keeps_shape=True)
    e.add("GatherND", [inputs[0], indices], outputs, batch_dims=node.attrs["batch_dims"] or None)


def write_scatter(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add a ScatterND or a ScatterElements."""
    x, indices, updates = inputs
    kind, reduction = (
        "ScatterElements" if "axis" in node.attrs else "ScatterND",
        node.attrs["reduction"],
    )
    if reduction in ("min", "max") and e.opset < _FIRST_WITH_MIN_AND_MAX:
        raise OpsetTooOldError(kind, _FIRST_WITH_MIN_AND_MAX)
    attrs = {
        "axis": node.attrs.get("axis"),
        "reduction": None if reduction == "none" else reduction,
    }
    e.add(kind, [x, e.int64s(indices, keeps_shape=True), updates], outputs, **attrs)


def write_running_sum(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add a CumSum."""
    e.add("CumSum", inputs, outputs, **{name: int(flag) for name, flag in node.attrs.items()})


def write_triangle(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add a Trilu."""
    diagonal = e.int64s(inputs[1], keeps_shape=True)
    e.add("Trilu", [inputs[0], diagonal], outputs, upper=int(node.attrs["upper"]))
