"""The LSTM over a sequence. For each step, with the hidden state h and the cell state c:

    i, f, g, o = σ, σ, tanh, σ of (W x + R h + bias), each with weights of its own
    c = f * c + i * g
    h = o * tanh(c)

Without weights for i, it is 1 - f.
"""  # noqa: RUF002

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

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
    Watch,
)
from qlab.quant import ACTIVATION_BOUNDS, RESCALES, shift_half_away
from qlab_ops.elementwise import unary
from qlab_ops.shared import fixed_math, multiply_adds
from qlab_ops.shared.fixed_math import saturate
from qlab_ops.shared.guards import (
    FLOATS,
    output_clamp,
    require_one_type,
    require_type,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import requantized
from qlab_ops.shared.signatures import (
    ACTIVATION,
    FIRST_TYPE,
    FLAG,
    check_rank,
    float32,
    whole_number,
)

_GATES = ("input", "forget", "cell", "output")
_GATE_BITS = 12  # after the binary point, in the int16 that a gate's function is given
_NOT_SUPPORTED = (
    *(f"{gate}_peephole" for gate in ("input", "forget", "output")),
    "projection_weights",
    "projection_bias",
    *(f"{gate}_norm" for gate in _GATES),
)
_INPUTS = (
    Input("x"),
    *(
        Input(f"{gate}_{kind}", "weights", gate == "input", channel_axis=0)
        for kind in ("weights", "recurrent")
        for gate in _GATES
    ),
    *(Input(name, "weights", optional=True) for name in _NOT_SUPPORTED[:3]),
    *(Input(f"{gate}_bias", "bias", gate == "input", channel_axis=0) for gate in _GATES),
    *(Input(name, "weights", optional=True) for name in _NOT_SUPPORTED[3:5]),
    Input("hidden"),
    Input("cell"),
    *(Input(name, "weights", optional=True) for name in _NOT_SUPPORTED[5:]),
)

Named = Mapping[str, Any]
Advance = Callable[[Watch, Named, Array, Array, Array], tuple[Array, Array]]
"""(watch, inputs by name, one step's x, h, c) -> (h, c)."""


def _named(inputs: tuple[Any, ...]) -> Named:
    return {
        each.name: value for each, value in zip(_INPUTS, inputs, strict=True) if value is not None
    }


def _gates(named: Named) -> list[str]:
    return [gate for gate in _GATES if f"{gate}_weights" in named]


def _shape(node: Node, *inputs: Operand | None) -> Shape:
    named = _named(inputs)
    check_rank(named["x"], "input", "batch", "time", "features")
    check_rank(named["output_recurrent"], "recurrent weights", "cells", "outputs")
    x, (cells, width) = named["x"].shape, named["output_recurrent"].shape
    if 0 in (*x, cells, width):
        raise Error(f"It needs some values and some cells, but has {x} and {cells} cells.")
    wanted = {"weights": (cells, x[2]), "recurrent": (cells, width), "bias": (cells,)}
    shapes = {f"{gate}_{kind}": shape for gate in _gates(named) for kind, shape in wanted.items()}
    batch = x[node.attrs["time_major"]]
    for name, shape in {**shapes, "hidden": (batch, width), "cell": (batch, cells)}.items():
        if name not in named or named[name].shape != shape:
            raise Error(f"Its input {name} must have the shape {shape}.")
    return (*x[:2], width)


def _over_time(site: Site, operands: Named, advance: Advance) -> Callable[..., Array]:
    if unsupported := [name for name in _NOT_SUPPORTED if name in operands]:
        raise Declined(f"it has a {unsupported[0]}, and only the plain LSTM is supported")
    time_axis = 0 if site.attrs["time_major"] else 1

    def compute(watch: Watch, *inputs: Array | None) -> Array:
        named = _named(inputs)
        hidden, cell, outputs = named["hidden"], named["cell"], []
        for time, x in enumerate(np.moveaxis(named["x"], time_axis, 0)):
            now = Watch()
            if watch.index is not None and watch.index[time_axis] == time:
                now = Watch((watch.index[1 - time_axis], watch.index[2]), watch.notes)
            hidden, cell = advance(now, named, x, hidden, cell)
            outputs.append(hidden)
            if site.output.dtype.kind != "f":
                hidden = saturate(hidden, 7)
        for name, value in (("hidden", hidden), ("cell", cell)):
            site.state[operands[name].name] = value.astype(operands[name].dtype)
        return np.stack(outputs, time_axis)

    return compute


def prepare_float(site: Site, *inputs: Operand | None) -> Plan:
    """The equations above. Matches LiteRT to rounding error."""
    operands, kind = _named(inputs), site.attrs["cell_activation"]
    require_type(operands["x"], "input", FLOATS)
    require_one_type(*inputs, site.output)
    if kind != "tanh" and kind not in ACTIVATION_BOUNDS:
        raise Declined(f"the activation {kind} is not supported")
    limit = site.attrs["cell_clip"] or math.inf

    def squash(values: Array) -> Any:
        return unary.tanh(values) if kind == "tanh" else np.clip(values, *ACTIVATION_BOUNDS[kind])

    def advance(
        _: Watch, named: Named, x: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array]:
        gates = {
            gate: (squash if gate == "cell" else unary.logistic)(
                x @ named[f"{gate}_weights"].T
                + hidden @ named[f"{gate}_recurrent"].T
                + named[f"{gate}_bias"]
            )
            for gate in _gates(named)
        }
        fresh = gates.get("input", 1 - gates["forget"]) * gates["cell"]
        cell = np.clip(gates["forget"] * cell + fresh, -limit, limit)
        return gates["output"] * squash(cell), cell

    compute = _over_time(site, operands, advance)
    return Plan(lambda *inputs: compute(Watch(), *inputs))


@cache
def _table(function: Callable[[Array, int, int], Array], integer_bits: int) -> Array:
    """Give a fixed-point function of every int16, from the lowest on."""
    return function(np.arange(-(2**15), 2**15), integer_bits, 15)


def prepare_integer(site: Site, *inputs: Operand | None) -> Plan:
    """The equations above, with int8 x and h, and int16 gates and c. Matches LiteRT exactly."""
    operands, rule = _named(inputs), site.rounding.rescale
    require_type(operands["x"], "input", ["int8"])
    require_one_type(operands["x"], operands["hidden"], site.output)
    require_type(operands["cell"], "cell state", ["int16"])
    sources = {
        "weights": scale_and_zero_point(operands["x"]),
        "recurrent": scale_and_zero_point(operands["hidden"]),
    }
    multipliers = {
        f"{gate}_{kind}": RESCALES["float32"].multiplier(
            scale_and_zero_point(operands[f"{gate}_{kind}"])[0], scale, over=2.0**-_GATE_BITS
        )
        for gate in _gates(operands)
        for kind, (scale, _) in sources.items()
    }
    s_y, z_y = sources["recurrent"]
    if site.attrs["hidden_scale"]:
        s_y, z_y = site.attrs["hidden_scale"], site.attrs["hidden_zero_point"]
    multipliers["output"] = RESCALES["float32"].multiplier(2.0**-30, over=s_y)
    cell_scale = scale_and_zero_point(operands["cell"])[0]
    cell_bits = -round(math.log2(cell_scale))
    if not 9 <= cell_bits <= 15:
        raise Declined(f"the cell state's scale is {cell_scale:g}, but must be from 2^-15 to 2^-9")
    cell_clip = min(site.attrs["cell_clip"], 32768 * cell_scale)  # so that the quotient is finite
    limit = min(int(np.float32(cell_clip) / np.float32(cell_scale)), 32767) or 32768

    def open_gate(watch: Watch, gate: str, named: Named, x: Array, hidden: Array) -> Array:
        total: Any = 0
        for kind, codes, bias in (("weights", x, named[f"{gate}_bias"]), ("recurrent", hidden, 0)):
            sums = (codes.astype(np.int64) - sources[kind][1]) @ named[f"{gate}_{kind}"].T + bias
            watch(f"{gate} gate: sum over its {kind}", sums)
            total = saturate(total + rule(sums, multipliers[f"{gate}_{kind}"]), 15)
        watch(f"{gate} gate: both rescaled and added, times 2^{_GATE_BITS}", total)
        function = fixed_math.tanh if gate == "cell" else fixed_math.logistic
        return watch(
            f"{gate} gate: its {function.__name__}, times 2^15", _table(function, 3)[total + 2**15]
        )

    def advance(
        watch: Watch, named: Named, x: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array]:
        gates = {gate: open_gate(watch, gate, named, x, hidden) for gate in _gates(named)}
        kept = shift_half_away(gates["forget"] * watch("cell state before", cell), 15)
        fresh = shift_half_away(
            gates.get("input", 32767 - gates["forget"]) * gates["cell"], 30 - cell_bits
        )
        cell = watch("cell state after", np.clip(saturate(kept + fresh, 15), -limit, limit))
        squashed = watch(
            "its tanh, times 2^15", _table(fixed_math.tanh, 15 - cell_bits)[cell + 2**15]
        )
        product = watch("accumulator", gates["output"] * squashed)
        return requantized(watch, product, rule, multipliers["output"], z_y), cell

    compute = _over_time(site, operands, advance)
    return Plan.clamped(compute, output_clamp(site), site.output, multipliers=multipliers)


def _cell_clip(value: Any) -> float:
    if not (limit := float32(value)) >= 0:
        raise ValueError("it must be above 0, or 0 for no limit")
    return limit


OPS = (
    OpDef(
        "lstm",
        "An LSTM over a sequence. Its inputs `hidden` and `cell` are state.",
        _INPUTS,
        attrs={
            "cell_activation": Attr("tanh", ACTIVATION.choices),
            "cell_clip": Attr(0.0, convert=_cell_clip),
            "time_major": FLAG,
            # An integer LSTM may state the parameters of o * tanh(c) apart from those of h.
            "hidden_scale": Attr(None, convert=float32),
            "hidden_zero_point": whole_number(0),
        },
        types=FIRST_TYPE,
        shapes=_shape,
        multiply_adds=multiply_adds.of_lstm,
        stateful=True,
    ),
)
KERNELS = (Kernel("lstm", prepare_integer), Kernel("lstm", prepare_float))
