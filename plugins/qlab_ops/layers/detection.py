"""The end of an SSD object detector: from offsets and scores to a short list of boxes.

The network gives, for each of a fixed set of anchor boxes, four offsets and a score per class. This
op moves each anchor by its offsets. Neighbouring anchors find the same object, so it then keeps the
best box and drops those that overlap it, again and again. That is non-maximum suppression (NMS).

It is a custom op that LiteRT ships with, and it keeps the names that it has in a .tflite file.
"""

from collections.abc import Mapping
from operator import index
from typing import Any, NamedTuple

import numpy as np

from qlab import (
    Array,
    Attr,
    Declined,
    Error,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
)
from qlab.quant import dequantize
from qlab_ops.shared.guards import require_one_type, require_type, scale_and_zero_point
from qlab_ops.shared.signatures import FLAG, always, check_rank, float32

_NAME = "TFLite_Detection_PostProcess"
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_TIES = "where classes of one box have equal scores, LiteRT's order turns on its C++ library"


class _Detection(NamedTuple):
    slot: int  # its place in the outputs
    anchor: int
    label: int


def prepare_detection(site: Site, offsets: Operand, scores: Operand, anchors: Operand) -> Plan:
    """Decode the boxes, suppress those that overlap, and give boxes, classes, scores and a count.

    Codes are dequantized first. Slots that no detection fills are 0; LiteRT leaves them as they
    were. Matches LiteRT exactly, but for the order of one box's classes with equal scores.
    """
    attrs, operands = site.attrs, (offsets, scores, anchors)
    require_one_type(offsets, anchors)
    for what, operand in zip(("offsets' type", "scores' type"), operands, strict=False):
        require_type(operand, what, ("float32", "uint8"))
    for operand in operands:
        if operand.type_name == "uint8":
            scale_and_zero_point(operand)
    if offsets.type_name == "uint8" and offsets.shape[2] != 4:
        raise Declined("LiteRT misreads uint8 offsets that are followed by key points")
    suppress = _class_by_class if attrs["use_regular_nms"] else _all_classes_at_once

    def run(*arrays: Array) -> tuple[Array, ...]:
        real_offsets, real_scores, real_anchors = (
            dequantize(array, operand.quant) if operand.quant and operand.is_quantized else array
            for array, operand in zip(arrays, operands, strict=True)
        )
        boxes = _decode_boxes(real_offsets[0, :, :4], real_anchors, attrs)
        by_class = real_scores[0, :, -attrs["num_classes"] :]  # a first column is the background
        detections, count = suppress(boxes, by_class, attrs)
        out_boxes, out_classes, out_scores = (
            np.zeros(output.shape, np.float32) for output in site.outputs[:3]
        )
        for slot, anchor, label in detections:
            out_boxes[0, slot], out_classes[0, slot] = boxes[anchor], label
            out_scores[0, slot] = by_class[anchor, label]
        return out_boxes, out_classes, out_scores, np.array([count], np.float32)

    ranks_classes = attrs["max_classes_per_detection"] > 1 and not attrs["use_regular_nms"]
    return Plan(run, caveat=_TIES if ranks_classes and scores.is_quantized else None)


def _decode_boxes(offsets: Array, anchors: Array, attrs: Mapping[str, Any]) -> Array:
    """Give each box as (top, left, bottom, right). An anchor is (y, x, height, width).

    centre = anchor's centre + anchor's size * offset / scale
    size = anchor's size * exp(offset / scale)
    """
    steps = offsets.astype(np.float64) / [attrs[name] for name in _SCALES]
    centres = (steps[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(steps[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    if (halves < 0).any():
        raise Error("An anchor has a negative height or width.")
    return np.hstack([centres - halves, centres + halves])


def _all_classes_at_once(
    boxes: Array, scores: Array, attrs: Mapping[str, Any]
) -> tuple[list[_Detection], int]:
    """The fast way: one suppression, by each box's best score. A box lists its best classes."""
    per_box = attrs["max_classes_per_detection"]
    kept = _suppress(boxes, scores.max(axis=1), attrs["max_detections"], attrs)
    detections = [
        _Detection(place * per_box + rank, anchor, label)
        for place, anchor in enumerate(kept)
        for rank, label in enumerate(_best_first(scores[anchor])[:per_box])
    ]
    return detections, len(kept)


def _class_by_class(
    boxes: Array, scores: Array, attrs: Mapping[str, Any]
) -> tuple[list[_Detection], int]:
    """The regular way: a suppression for each class, so that a rider does not hide a bicycle."""
    most = min(attrs["detections_per_class"], attrs["max_detections"])
    found = [
        (anchor, label)
        for label in range(scores.shape[1])
        for anchor in _suppress(boxes, scores[:, label], most, attrs)
    ]
    best = sorted(found, key=lambda pair: -scores[pair])[: attrs["max_detections"]]
    return [_Detection(slot, *pair) for slot, pair in enumerate(best)], len(best)


def _suppress(boxes: Array, scores: Array, most: int, attrs: Mapping[str, Any]) -> list[int]:
    """Give the indices of the best boxes, of which none overlaps a better one by too much."""
    waiting = _best_first(scores)
    waiting = waiting[scores[waiting] >= attrs["nms_score_threshold"]]
    kept: list[int] = []
    while waiting.size and len(kept) < most:
        best, others = waiting[0], waiting[1:]
        kept.append(int(best))
        waiting = others[~(_overlap(boxes[best], boxes[others]) > attrs["nms_iou_threshold"])]
    return kept


def _best_first(scores: Array) -> Array:
    """Sort by score. Codes are often equal, and then the lower index comes first."""
    return np.argsort(-scores, kind="stable")


def _overlap(box: Array, others: Array) -> Array:
    """Give the intersection over union (IoU) of a box with each of the others, in float32."""
    area, areas = (np.prod(each[..., 2:] - each[..., :2], axis=-1) for each in (box, others))
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.prod(np.maximum(sides, 0), axis=-1)
    has_area = (area > 0) & (areas > 0)
    return np.asarray(
        np.divide(shared, area + areas - shared, np.zeros_like(shared), where=has_area)
    )


def _shapes(node: Node, offsets: Operand, scores: Operand, anchors: Operand) -> list[Shape]:
    check_rank(offsets, "offsets", "1", "anchors", "4 or more")
    count, classes = offsets.shape[1], node.attrs["num_classes"]
    if (
        offsets.shape[0] != 1
        or offsets.shape[2] < 4
        or anchors.shape != (count, 4)
        or scores.shape not in ((1, count, classes), (1, count, classes + 1))
    ):
        raise Error(
            f"It takes offsets (1, n, 4), scores (1, n, {classes} or {classes + 1}) and anchors "
            f"(n, 4), but has {offsets.shape}, {scores.shape} and {anchors.shape}."
        )
    slots = node.attrs["max_detections"] * node.attrs["max_classes_per_detection"]
    return [(1, slots, 4), (1, slots), (1, slots), (1,)]


def _count(value: Any) -> int:
    if index(value) < 1:
        raise ValueError("it must be 1 or more")
    return index(value)


def _share(value: Any) -> float:
    if not 0 < float32(value) <= 1:
        raise ValueError("it must be above 0, and at most 1")
    return float32(value)


OPS = (
    OpDef(
        _NAME,
        "Turns an SSD's offsets and scores into boxes, their classes, their scores and a count.",
        (Input("offsets"), Input("scores"), Input("anchors")),
        outputs=4,
        attrs={
            "num_classes": Attr(convert=_count),
            "max_detections": Attr(convert=_count),
            "max_classes_per_detection": Attr(1, convert=_count),
            "detections_per_class": Attr(100, convert=_count),
            "use_regular_nms": FLAG,
            "nms_score_threshold": Attr(0.0, convert=float32),
            "nms_iou_threshold": Attr(convert=_share),
            **dict.fromkeys(_SCALES, Attr(convert=float32)),
        },
        types=always("float32"),
        shapes=_shapes,
        rounds=False,
    ),
)
KERNELS = (Kernel(_NAME, prepare_detection),)
