"""The three pipelines that `quantize` can run: which one it takes, and the options each lacks."""

from collections.abc import Mapping
from typing import Any

from qlab.quantizer.formats import computes_in_float

TO_INTEGER = "to-integer"  # all nodes compute on codes, with ranges from the data
TO_DYNAMIC = "to-dynamic"  # only the layers do, with ranges that they find as they run
TO_FORMATS = "to-formats"  # the layers decode their weights, and compute in float

_FLOAT_ANYWAY = ("float_edges", "float_parts", "output_range")

LACKED_OPTIONS: Mapping[str, Mapping[str, str]] = {
    TO_INTEGER: {},
    TO_DYNAMIC: {
        **dict.fromkeys(
            _FLOAT_ANYWAY, "dynamic layers take and give floats, and all other nodes stay in float"
        ),
        **dict.fromkeys(("calibrator", "executor"), "dynamic layers find their ranges as they run"),
    },
    TO_FORMATS: {
        **dict.fromkeys(_FLOAT_ANYWAY, "with these weights and activations, all nodes give floats"),
        "bias_correction": "a layer that computes in float always keeps its bias as it is",
        "alpha": "SmoothQuant is for integer layers. Float ones have weight_rounding='awq'",
    },
}
"""For each pipeline, the options that it has no use for, and why."""


def pipeline_for(options: Mapping[str, Any]) -> str:
    """Return the name of the pipeline that the options `weights` and `activations` call for."""
    if computes_in_float(options):
        return TO_FORMATS
    return TO_DYNAMIC if options.get("activations") == "dynamic" else TO_INTEGER
