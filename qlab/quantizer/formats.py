"""Settling the options `weights` and `activations`: for integer kernels, or for float layers.

Integer kernels take signed weights of up to 8 bits, with a scale per tensor or per channel.
Any other format is decoded for a float layer, which is the work of the pipeline "to-formats".
"""

from collections.abc import Mapping
from typing import Any

from qlab.graph import Graph
from qlab.quant import (
    PER_CHANNEL,
    PER_TENSOR,
    SMALL_FLOATS,
    FloatGrid,
    IntegerGrid,
    NumberFormat,
    grid_of,
)
from qlab.registry import current_registry
from qlab.registry.number_formats import number_format
from qlab.support.errors import Error, check_choice

_PACKED_INTEGERS = ("int4", "int8")
_FOR_INTEGER_KERNELS = ("int8", "int16", "dynamic")


def computes_in_float(options: Mapping[str, Any]) -> bool:
    """Tell whether the options of `quantize` ask for something that no integer kernel takes."""
    weights = options.get("weights")
    if options.get("activations", "int8") not in _FOR_INTEGER_KERNELS:
        return True
    return weights is not None and not _as_bits(number_format(weights))


def formats_by_bits(graph: Graph) -> Mapping[int, str]:
    """Return the best format for each width up to 8 bits that a model's kind of file packs."""
    file_format = current_registry().formats.get(graph.file_format)
    by_bits: dict[int, str] = {}
    for name in (file_format.number_formats if file_format else None) or _PACKED_INTEGERS:
        by_bits.setdefault(number_format(name).grid.bits, name)
    return {bits: by_bits[bits] for bits in sorted(by_bits) if bits <= 8}


def with_formats_settled(
    graph: Graph, options: Mapping[str, Any], *, has_budget: bool = False
) -> dict[str, Any]:
    """Check `weights` and `activations`, also in `overrides`, and put them as the pipeline needs.

    For integer kernels, a format such as "int4" becomes `weight_bits`. For float layers,
    `weight_bits` becomes a format. With a budget, the default is the narrowest that files pack.
    Where the result has `weights`, that is a `NumberFormat`.
    """
    small_floats = [name for name in SMALL_FLOATS if name in current_registry().number_formats]
    activations = options.get("activations", "int8")
    check_choice(
        "activations setting", activations, [*_FOR_INTEGER_KERNELS, "float", *small_floats]
    )
    in_float, common = computes_in_float(options), dict(options)
    by_bits = formats_by_bits(graph)
    if str(common.get("weight_bits")) == "8":  # the default, which `weights` may overrule
        del common["weight_bits"]
    if common.get("per_channel") is True:  # likewise
        del common["per_channel"]
    if in_float and activations == "dynamic":
        raise Error(
            f"Dynamic layers take integer weights, not {number_format(options['weights']).name}. "
            "Use weight_bits=, or activations='float'."
        )
    if in_float and common.get("weights") is None and "weight_bits" not in common:
        usual = by_bits[min(by_bits) if has_budget else max(by_bits)]
        common["weights"] = activations if activations in small_floats and not has_budget else usual
    overrides = {
        name: _settled(own, in_float, by_bits) for name, own in options["overrides"].items()
    }
    return _settled(common, in_float, by_bits) | {"overrides": overrides}


def _settled(
    options: Mapping[str, Any], in_float: bool, by_bits: Mapping[int, str]
) -> dict[str, Any]:
    settled = dict(options)
    name, bits = settled.pop("weights", None), settled.get("weight_bits")
    if name is None:
        if in_float and bits is not None:
            check_choice("weight_bits setting", str(bits), map(str, range(2, 9)))
            del settled["weight_bits"]
            settled["weights"] = number_format(by_bits.get(int(bits), f"int{bits}"))
        return settled
    chosen = number_format(name)
    if bits is not None and str(bits) != str(chosen.grid.bits):
        raise Error(f"weights={chosen.name!r} and weight_bits={bits} disagree. Give one of them.")
    if not in_float and (as_bits := _as_bits(chosen)):
        if any(str(settled.get(option, value)) != str(value) for option, value in as_bits.items()):
            raise Error(f"weights={chosen.name!r} and per_channel disagree. Give one of them.")
        return settled | as_bits
    settled.pop("weight_bits", None)
    return settled | {"weights": chosen}


def _as_bits(chosen: NumberFormat) -> dict[str, Any]:
    """Return the options that give integer kernels this format, or none if they cannot take it."""
    grid = chosen.grid
    if not (isinstance(grid, IntegerGrid) and grid.bounds[0] < 0 and grid.bits <= 8):
        return {}
    # A format on the same grid may choose or store its scales in a way of its own, as q4_0 does.
    bare = number_format(grid.type_name)
    for per_channel, block in ((True, PER_CHANNEL), (False, PER_TENSOR)):
        if chosen == bare.with_block(chosen.name, block):
            return {"weight_bits": grid.bits, "per_channel": per_channel}
    return {"weight_bits": grid.bits} if chosen == bare else {}


def has_few_bits(options: Mapping[str, Any]) -> bool:
    """Tell whether settled options ask anywhere for less precision than that of 8-bit integers."""
    grids = []
    for own in (options, *options["overrides"].values()):
        grids.append(number_format(own.get("weights") or f"int{own.get('weight_bits', 8)}").grid)
        if own.get("activations") in SMALL_FLOATS:
            grids.append(grid_of(own["activations"]))
    # An 8-bit float spends some of its bits on the exponent.
    return any(grid.bits <= 8 if isinstance(grid, FloatGrid) else grid.bits < 8 for grid in grids)
