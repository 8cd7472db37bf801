"""What `weights=` and `activations=` mean for the choice of a pipeline.

Integer kernels take signed weights of up to 8 bits, with a scale per tensor or per channel.
Any other format is decoded for a float layer, which is the work of the pipeline "to-formats".
"""

from collections.abc import Mapping
from typing import Any

from qlab.graph import Graph
from qlab.quant import PER_CHANNEL, IntegerGrid, NumberFormat
from qlab.quant.types import SMALL_FLOATS
from qlab.registry import current_registry
from qlab.registry.number_formats import number_format
from qlab.support.errors import Error, check_choice

_PACKED_INTEGERS = {4: "int4", 8: "int8"}
_FOR_INTEGER_KERNELS = ("int8", "int16", "dynamic")
_NOT_FOR_FORMATS = ("weight_bits", "bias_correction", "float_edges", "float_parts", "alpha")


def computes_in_float(options: Mapping[str, Any]) -> bool:
    """Tell whether the options of `quantize` ask for something that no integer kernel takes."""
    weights = options.get("weights")
    if options.get("activations", "int8") not in _FOR_INTEGER_KERNELS:
        return True
    return weights is not None and not _as_bits(number_format(weights))


def formats_by_bits(graph: Graph) -> Mapping[int, str]:
    """Return the format for each width of weights that a model's kind of file packs."""
    file_format = current_registry().formats.get(graph.file_format)
    return (file_format.weight_formats if file_format else None) or _PACKED_INTEGERS


def with_formats_settled(
    graph: Graph, options: Mapping[str, Any], *, has_budget: bool = False
) -> dict[str, Any]:
    """Check `weights` and `activations`, also in `overrides`, and put them as the pipeline needs.

    For integer kernels, a format such as "int4" becomes `weight_bits`. For float layers,
    `weight_bits` becomes a format. With a budget, the default is the narrowest that files pack.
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
    if in_float and activations == "dynamic":
        raise Error(
            f"Dynamic layers take integer weights, not {number_format(options['weights']).name}. "
            "Use weight_bits=, or activations='float'."
        )
    if in_float and common.get("weights") is None and "weight_bits" not in common:
        usual = by_bits[min(by_bits) if has_budget else 8]
        common["weights"] = activations if activations in small_floats and not has_budget else usual
    overrides = {
        name: _settled(own, in_float, by_bits) for name, own in options["overrides"].items()
    }
    return _settled(common, in_float, by_bits) | {"overrides": overrides}


def for_float_layers(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the settled options that the pipeline "to-formats" has."""
    return {name: value for name, value in options.items() if name not in _NOT_FOR_FORMATS}


def _settled(
    options: Mapping[str, Any], in_float: bool, by_bits: Mapping[int, str]
) -> dict[str, Any]:
    settled = dict(options)
    name, bits = settled.pop("weights", None), settled.get("weight_bits")
    if name is None:
        if in_float and bits is not None:
            check_choice("weight_bits setting", str(bits), map(str, range(2, 9)))
            settled["weights"] = by_bits.get(int(settled.pop("weight_bits")), f"int{bits}")
        return settled
    chosen = number_format(name)
    if bits is not None and str(bits) != str(chosen.grid.bits):
        raise Error(f"weights={chosen.name!r} and weight_bits={bits} disagree. Give one of them.")
    if not in_float and (as_bits := _as_bits(chosen)):
        return settled | as_bits
    settled.pop("weight_bits", None)
    return settled | {"weights": chosen}


def _as_bits(chosen: NumberFormat) -> dict[str, Any]:
    """Return the options that give integer kernels this format, or none if they cannot take it."""
    grid = chosen.grid
    is_narrow = isinstance(grid, IntegerGrid) and grid.bounds[0] < 0 and grid.bits <= 8
    if (
        not is_narrow
        or chosen.name.removesuffix("_channel").removesuffix("_tensor") != grid.type_name
    ):
        return {}
    scales = {} if chosen.any_block else {"per_channel": chosen.block == PER_CHANNEL}
    return {"weight_bits": grid.bits, **scales}


def has_few_bits(options: Mapping[str, Any]) -> bool:
    """Tell whether settled options ask anywhere for less precision than that of 8-bit integers."""
    for own in (options, *options["overrides"].values()):
        grid = number_format(own.get("weights") or f"int{own.get('weight_bits', 8)}").grid
        types = (grid.type_name, own.get("activations", "float"))
        if grid.bits < 8 or any(each.startswith(("float8", "float4")) for each in types):
            return True
    return False
