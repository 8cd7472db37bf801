"""Average and max pooling.

On integers both work on raw codes and, like LiteRT, never rescale. That is right only if the
output has the input's parameters, which converters see to.
"""

from dataclasses import replace

import numpy as np

from qlab import Array, Attr, Declined, Kernel, Node, OpDef, Operand, Plan, Shape, Site, Watch
from qlab.quant import code_range, round_to_whole
from qlab_ops.shared.guards import (
    CODES,
    FLOATS,
    activation_bounds,
    clamp_floats,
    output_clamp,
    require_one_type,
    require_type,
)
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG, positive_pair
from qlab_ops.shared.windows import WINDOW_ATTRS, Windows, fold


def _pool_shape(node: Node, x: Operand) -> Shape:
    windows = Windows.over(x, node.attrs["window"], node.attrs)
    return (x.shape[0], *windows.grid, x.shape[3])


def _windows(site: Site, x: Operand, types: tuple[str, ...]) -> Windows:
    require_type(x, "input", types)
    require_one_type(x, site.output)
    return Windows.within_limits(x, site.attrs["window"], site.attrs)


def _inside(windows: Windows, x: Operand) -> Array:
    """Mark the cells of each window that lie on the image. Padding takes no part in a pool."""
    return windows.of(np.ones((1, *x.shape[1:3], 1), bool), fill=False)


def _counts(site: Site, windows: Windows, x: Operand) -> Array:
    """Give the number that each window's sum is divided by."""
    if not site.attrs.get("counts_padding"):
        return np.asarray(_inside(windows, x).sum((3, 4)))
    sweeps = (windows.rows, windows.columns)
    sizes = [
        size + sum(s.padding) - s.overhang for size, s in zip(x.shape[1:3], sweeps, strict=True)
    ]
    padded = Windows(*(replace(sweep, padding=(0, sweep.overhang)) for sweep in sweeps))
    return np.asarray(padded.of(np.ones((1, *sizes, 1), bool), fill=False).sum((3, 4)))


def _show_window(watch: Watch, cells: Array, inside: Array) -> None:
    if watch.index is not None:
        sample, row, column, channel = watch.index
        window = cells[sample, row, column, :, :, channel]
        watch.note("input window", window[inside[0, row, column, :, :, 0]])


def prepare_float_average(site: Site, x: Operand) -> Plan:
    """y = activation(sum(x) / cells inside the image). Matches LiteRT to rounding error."""
    windows = _windows(site, x, FLOATS)
    counts = _counts(site, windows, x).astype(x.dtype)
    bounds = activation_bounds(site.attrs["activation"])
    return Plan(lambda x: clamp_floats(fold(np.add, windows.of(x)) / counts, bounds), (0,))


def prepare_integer_average(site: Site, x: Operand) -> Plan:
    """q_y = clamp(round(sum(q_x) / cells inside the image)). Matches LiteRT exactly."""
    windows = _windows(site, x, CODES)
    inside, mode = _inside(windows, x), site.rounding.mode
    counts = inside.sum((3, 4))
    if not np.array_equal(counts, _counts(site, windows, x)):
        raise Declined("it counts padding, which raw codes have no zero for")

    def unclamped(watch: Watch, x: Array) -> Array:
        cells = windows.of(x)
        _show_window(watch, cells, inside)
        sums = watch("accumulator", cells.sum((3, 4), dtype=np.int64))
        # float64 is exact enough: a quotient that is no tie is at least 1 / (2 * count) from one.
        means = watch("their quotient", sums / watch("cells inside the image", counts))
        return watch(f"rounded, {mode}", round_to_whole(means, mode).astype(np.int64))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=(0,))


def prepare_float_l2(site: Site, x: Operand) -> Plan:
    """y = activation(sqrt(the mean of x^2)). Matches LiteRT to rounding error."""
    windows = _windows(site, x, FLOATS)
    counts = _counts(site, windows, x).astype(x.dtype)
    bounds = activation_bounds(site.attrs["activation"])
    return Plan(
        lambda x: clamp_floats(np.sqrt(fold(np.add, windows.of(x * x)) / counts), bounds), (0,)
    )


def prepare_float_max(site: Site, x: Operand) -> Plan:
    """y = activation(max(x)). Matches LiteRT exactly."""
    windows = _windows(site, x, FLOATS)
    bounds = activation_bounds(site.attrs["activation"])
    return Plan(lambda x: clamp_floats(fold(np.maximum, windows.of(x, -np.inf)), bounds), (0,))


def prepare_integer_max(site: Site, x: Operand) -> Plan:
    """q_y = clamp(max(q_x)). Matches LiteRT exactly."""
    windows = _windows(site, x, CODES)
    inside, lowest = _inside(windows, x), code_range(x.dtype)[0]

    def unclamped(watch: Watch, x: Array) -> Array:
        cells = windows.of(x, fill=lowest)
        _show_window(watch, cells, inside)
        return watch("the largest", fold(np.maximum, cells))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=(0,))


def _pool(name: str, summary: str, **attrs: Attr) -> OpDef:
    return OpDef(
        name,
        summary,
        attrs={"window": Attr(convert=positive_pair), "ceil": FLAG, **WINDOW_ATTRS, **attrs},
        types=FIRST_TYPE,
        shapes=_pool_shape,
        keeps_quantization=True,
    )


OPS = (
    _pool("average_pool2d", "The mean of each window.", counts_padding=FLAG),
    _pool("max_pool2d", "The largest value of each window."),
    _pool("l2_pool2d", "The root of the mean square of each window."),
)
KERNELS = (
    Kernel("average_pool2d", prepare_integer_average),
    Kernel("average_pool2d", prepare_float_average),
    Kernel("max_pool2d", prepare_integer_max),
    Kernel("max_pool2d", prepare_float_max),
    Kernel("l2_pool2d", prepare_float_l2),
)
