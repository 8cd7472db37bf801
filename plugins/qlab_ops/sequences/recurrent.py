"""Recurrent layers on floats, as ONNX has them: their state comes in and goes out as tensors.

    x              (time, batch, inputs)
    weights        (directions, gates * units, inputs)    W, with the gates one after another
    recurrent      (directions, gates * units, units)     R
    bias           (directions, 2 * gates * units)        W's, and then R's
    lengths        (batch,)                               a sequence ends after so many steps
    hidden, cell   (directions, batch, units)             the state; zeros if left out
    y              (time, directions, batch, units)       zeros after a sequence's end

A layer is a step from one state to the next. The op `lstm` is LiteRT's, which keeps its state.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Attr, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab_ops.elementwise.unary import logistic, tanh
from qlab_ops.shared.guards import FLOATS, require_one_type, require_type
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG, check_rank, float32

_GATES = {"lstm_sequence": 4, "gru_sequence": 3, "rnn_sequence": 1}
_DIRECTIONS = {"forward": (1,), "reverse": (-1,), "bidirectional": (1, -1)}  # each one's time step


@dataclass(frozen=True)
class Cell:
    """What the steps of one direction need, besides their inputs and the state."""

    recurrent: Array
    recurrent_bias: Array
    peepholes: Array | None
    attrs: Mapping[str, Any]

    def fed_back(self, h: Array, gates: slice = slice(None)) -> Array:
        """Give h @ R.T + R's bias for some gates. Each row goes alone, whatever the batch size."""
        products = h[:, None] @ self.recurrent[gates].T
        return np.asarray(products[:, 0] + self.recurrent_bias[gates])

    def clipped(self, sums: Array) -> Array:
        """Give the sums for a gate, within ±`clip` if there is one."""
        limit = self.attrs["clip"]
        return sums if limit is None else np.asarray(np.clip(sums, -limit, limit))


def lstm_step(cell: Cell, from_x: Array, h: Array, c: Array) -> list[Array]:
    """c' = f * c + i * tanh(g) and h' = o * tanh(c'), where the gates i, o and f are logistic.

    Through peepholes, i and f also see c, and o sees c'.
    """
    i, o, f, g = np.split(from_x + cell.fed_back(h), 4, axis=1)
    p_i, p_o, p_f = (0, 0, 0) if cell.peepholes is None else np.split(cell.peepholes, 3)
    i, f = logistic(cell.clipped(i + p_i * c)), logistic(cell.clipped(f + p_f * c))
    c = f * c + i * tanh(cell.clipped(g))
    return [logistic(cell.clipped(o + p_o * c)) * tanh(c), c]


def gru_step(cell: Cell, from_x: Array, h: Array) -> list[Array]:
    """h' = z * h + (1 - z) * tanh(g), where the gates z and r are logistic.

    The candidate g sees r * h. With `linear_before_reset`, r multiplies h @ R.T + bias instead.
    """
    gates, candidate = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
    z, r = np.split(logistic(cell.clipped(from_x[:, gates] + cell.fed_back(h, gates))), 2, axis=1)
    if cell.attrs["linear_before_reset"]:
        from_h = r * cell.fed_back(h, candidate)
    else:
        from_h = cell.fed_back(r * h, candidate)
    return [z * h + (1 - z) * tanh(cell.clipped(from_x[:, candidate] + from_h))]


def rnn_step(cell: Cell, from_x: Array, h: Array) -> list[Array]:
    """h' = tanh(x @ W.T + h @ R.T + bias), or the same with relu."""
    sums = cell.clipped(from_x + cell.fed_back(h))
    return [tanh(sums) if cell.attrs["nonlinearity"] == "tanh" else np.maximum(sums, 0)]


Step = Callable[..., list[Array]]
"""(cell, x @ W.T + W's bias for one time, *state) -> the next state, whose first part is h."""


def prepare_recurrent(step: Step, site: Site, *inputs: Any) -> Plan:
    """Take a step for each time, in each direction. Matches ONNX Runtime to rounding error."""
    x, weights, recurrent, bias, lengths, *others = inputs
    require_type(x, "input", FLOATS)
    require_one_type(x, weights, recurrent, bias, *others, *site.outputs)
    if lengths:
        require_type(lengths, "lengths' type", ("int32", "int64"))
    (time, batch, _), parts = x.shape, len(site.outputs) - 1

    def run(x: Array, weights: Array, recurrent: Array, bias: Any, lengths: Any, *more: Any) -> Any:
        lengths = np.full(batch, time) if lengths is None else lengths
        if ((lengths < 0) | (lengths > time)).any():
            raise Error(f"Each sequence's length must be from 0 to {time}, not {lengths.tolist()}.")
        bias = np.zeros((len(weights), 2 * weights.shape[1]), x.dtype) if bias is None else bias
        y, *final = (np.zeros(output.shape, x.dtype) for output in site.outputs)
        sequences, (peepholes,) = np.ascontiguousarray(x.swapaxes(0, 1)), more[parts:] or (None,)
        for d, way in enumerate(_DIRECTIONS[site.attrs["direction"]]):
            w_bias, r_bias = np.split(bias[d], 2)
            cell = Cell(
                recurrent[d], r_bias, None if peepholes is None else peepholes[d], site.attrs
            )
            from_x = sequences @ weights[d].T + w_bias
            state = [
                np.zeros_like(final[0][d]) if each is None else each[d] for each in more[:parts]
            ]
            for t in range(time)[::way]:
                goes_on = (t < lengths)[:, None]
                stepped = step(cell, from_x[:, t], *state)
                state = [np.where(goes_on, *pair) for pair in zip(stepped, state, strict=True)]
                y[t, d] = np.where(goes_on, state[0], 0)
            for output, part in zip(final, state, strict=True):
                output[d] = np.where(lengths[:, None] > 0, part, 0)
        return y, *final

    return Plan(run)


def _shapes(
    node: Node, x: Operand, weights: Operand, recurrent: Operand, *others: Operand | None
) -> list[Shape]:
    check_rank(x, "input", "time", "batch", "inputs")
    check_rank(recurrent, "recurrent weights", "directions", "gates * units", "units")
    (time, batch, width), units = x.shape, recurrent.shape[2]
    directions, rows = len(_DIRECTIONS[node.attrs["direction"]]), _GATES[node.op] * units
    state = (directions, batch, units)
    due = {
        "weights": (directions, rows, width),
        "recurrent weights": (directions, rows, units),
        "bias": (directions, 2 * rows),
        "lengths": (batch,),
        "hidden state": state,
        "cell state": state,
        "peepholes": (directions, 3 * units),
    }
    for (what, shape), given in zip(due.items(), (weights, recurrent, *others), strict=False):
        if given and given.shape != shape:
            raise Error(f"Its {what} must have the shape {shape}, not {given.shape}.")
    return [(time, *state), *[state] * (len(node.outputs) - 1)]


def _multiply_adds(node: Node, y: Operand, *inputs: Any) -> int:
    """Each step of each sequence goes through both matrices of each direction once."""
    x, weights, recurrent = inputs[:3]
    return math.prod(x.shape[:2]) * int(math.prod(weights.shape) + math.prod(recurrent.shape))


def _layer(op: str, summary: str, more: Sequence[str] = (), **attrs: Attr) -> OpDef:
    return OpDef(
        op,
        summary,
        (
            *map(Input, ("x", "weights", "recurrent")),
            Input("bias", optional=True),
            Input("lengths", "index", optional=True),
            *(Input(name, optional=True) for name in ("hidden", *more)),
        ),
        outputs=3 if "cell" in more else 2,
        attrs={
            "direction": Attr("forward", tuple(_DIRECTIONS)),
            "clip": Attr(None, convert=float32),
            **attrs,
        },
        types=FIRST_TYPE,
        shapes=_shapes,
        multiply_adds=_multiply_adds,
    )


OPS = (
    _layer(
        "lstm_sequence",
        "An LSTM that gives its output at each time, and its last hidden and cell state.",
        ("cell", "peepholes"),
    ),
    _layer(
        "gru_sequence",
        "A GRU that gives its output at each time, and its last state.",
        linear_before_reset=FLAG,
    ),
    _layer(
        "rnn_sequence",
        "A recurrent layer without gates. It gives its output at each time, and its last state.",
        nonlinearity=Attr("tanh", ("tanh", "relu")),
    ),
)
KERNELS = (
    Kernel("lstm_sequence", partial(prepare_recurrent, lstm_step)),
    Kernel("gru_sequence", partial(prepare_recurrent, gru_step)),
    Kernel("rnn_sequence", partial(prepare_recurrent, rnn_step)),
)
