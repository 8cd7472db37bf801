"""Translating ONNX's ops that pick, place or count values by their positions."""

from qlab_onnx.read.translation import Translation, Translator


def _scatter(t: Translation) -> None:
    reduction = t.require("reduction", "none", "add", "mul", "max", "min")
    if t.kind == "ScatterND":
        return t.result("scatter_slices", *t.inputs, reduction=reduction)
    return t.result("scatter_elements", *t.inputs, axis=t.attr("axis", 0), reduction=reduction)


def _gather_nd(t: Translation) -> None:
    t.result("gather_nd", *t.inputs, batch_dims=t.attr("batch_dims", 0), from_end=True)


def _cumsum(t: Translation) -> None:
    t.result(
        "running_sum", *t.inputs, exclusive=t.attr("exclusive", 0), reverse=t.attr("reverse", 0)
    )


def _trilu(t: Translation) -> None:
    t.result("triangle", t.inputs[0], t.name(1) or t.constant(0), upper=t.attr("upper", 1))


def _size(t: Translation) -> None:
    sizes = t.step("shape", t.inputs[0], to="int64")
    t.result("reduce_prod", sizes, t.constant([0]), keep_dims=False)


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(("ScatterND", "ScatterElements"), _scatter),
    "CumSum": _cumsum,
    "GatherElements": lambda t: t.result("gather_elements", *t.inputs, axis=t.attr("axis", 0)),
    "GatherND": _gather_nd,
    "Size": _size,
    "Trilu": _trilu,
}
