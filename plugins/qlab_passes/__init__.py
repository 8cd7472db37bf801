"""qlab's passes, one per file, and the pipelines."""

from qlab import Pass, Pipeline, hookimpl
from qlab_passes.edit.change_range import change_range
from qlab_passes.edit.change_weight_bits import change_weight_bits
from qlab_passes.equalize.equalize_layers import equalize_layers
from qlab_passes.low_precision.expand_dequantize import expand_dequantize
from qlab_passes.low_precision.move_dequantization_after_add import move_dequantization_after_add
from qlab_passes.low_precision.move_dequantization_after_clamp import (
    move_dequantization_after_clamp,
)
from qlab_passes.low_precision.move_dequantization_after_concat import (
    move_dequantization_after_concat,
)
from qlab_passes.low_precision.move_dequantization_after_layer import (
    move_dequantization_after_layer,
)
from qlab_passes.low_precision.move_dequantization_after_pool import move_dequantization_after_pool
from qlab_passes.low_precision.move_dequantization_after_relu import move_dequantization_after_relu
from qlab_passes.low_precision.move_dequantization_after_reshape import (
    move_dequantization_after_reshape,
)
from qlab_passes.qdq.cancel_round_trips import cancel_round_trips
from qlab_passes.qdq.fold_integer_sums import fold_integer_sums
from qlab_passes.qdq.fold_quantized_nodes import fold_quantized_nodes
from qlab_passes.qdq.move_conversions_past_reshapes import move_conversions_past_reshapes
from qlab_passes.qdq.quantize_constants import quantize_constants
from qlab_passes.simplify.fold_batch_norm import fold_batch_norm
from qlab_passes.simplify.fold_constants import fold_constants
from qlab_passes.simplify.fuse_activations import fuse_activations
from qlab_passes.simplify.matmul_to_dense import matmul_to_dense
from qlab_passes.simplify.propagate_data_types import propagate_data_types
from qlab_passes.simplify.remove_trivial_activation import remove_trivial_activation
from qlab_passes.simplify.remove_trivial_clamp import remove_trivial_clamp
from qlab_passes.simplify.remove_unused_nodes import remove_unused_nodes
from qlab_passes.to_formats.quantize_layer_inputs import quantize_layer_inputs
from qlab_passes.to_integer.choose_parameters import choose_parameters
from qlab_passes.to_integer.choose_weight_parameters import choose_weight_parameters
from qlab_passes.to_integer.fill_ranges import fill_ranges
from qlab_passes.to_integer.keep_exact_values import keep_exact_values
from qlab_passes.to_integer.make_edges_integer import make_edges_integer
from qlab_passes.to_integer.make_layers_dynamic import make_layers_dynamic
from qlab_passes.to_integer.observe_ranges import observe_ranges
from qlab_passes.to_integer.quantize_nodes import quantize_nodes
from qlab_passes.to_integer.quantize_weights import quantize_weights
from qlab_passes.to_integer.set_ranges import set_ranges
from qlab_passes.to_integer.take_fake_quant_ranges import take_fake_quant_ranges
from qlab_passes.to_integer.take_masks_out_of_biases import take_masks_out_of_biases
from qlab_passes.transformers.keep_float_parts import keep_float_parts
from qlab_passes.transformers.quantize_embeddings import quantize_embeddings
from qlab_passes.transformers.recognize_attention import recognize_attention
from qlab_passes.transformers.recognize_gelu import recognize_gelu
from qlab_passes.transformers.recognize_linear import recognize_linear
from qlab_passes.transformers.recognize_normalization import recognize_normalization

_Stages = dict[str, tuple[Pass | str, ...]]

_FIND_LAYERS = (
    fold_constants,
    recognize_normalization,
    recognize_gelu,
    recognize_attention,
    recognize_linear,
    matmul_to_dense,
    fold_batch_norm,
)
_PREPARE: _Stages = {
    "find the types": (propagate_data_types,),
    "simplify": (*_FIND_LAYERS, take_fake_quant_ranges, fuse_activations),
    "set the masks apart": (take_masks_out_of_biases,),
    "find what must stay exact": (keep_exact_values,),
}
_TO_INTEGER: _Stages = {
    **_PREPARE,
    "find what cannot bear 8 bits": (keep_float_parts,),
    "move outliers into the weights": ("smooth-quant",),  # from qlab_ptq
    "observe": (observe_ranges,),
    "complete the ranges": (fill_ranges,),
    "apply the user's ranges": (set_ranges,),
    "choose parameters": (choose_parameters,),
    "encode the weights that have a format": ("encode-weights",),  # from qlab_ptq
    "choose the weights' scales": (choose_weight_parameters,),
    "fit to the data": ("fit-layers",),  # from qlab_ptq
    "quantize the weights": (quantize_weights,),
    "quantize the nodes": (quantize_nodes,),
    "quantize the tables": (quantize_embeddings,),
    "remove conversions": (cancel_round_trips, remove_unused_nodes),
    "finish": (make_edges_integer, remove_trivial_activation, remove_trivial_clamp),
}
_TO_DYNAMIC: _Stages = {
    **_PREPARE,
    "move outliers into the weights": ("smooth-quant",),
    "encode the weights that have a format": ("encode-weights",),
    "choose the weights' scales": (choose_weight_parameters,),
    "fit to the data": ("fit-layers",),
    "quantize the weights": (quantize_weights, quantize_embeddings),
    "let the layers take the codes": (make_layers_dynamic,),
    "clean up": (remove_unused_nodes,),
}
_TO_FORMATS: _Stages = {
    "find the types": (propagate_data_types,),
    "find the layers": _FIND_LAYERS,
    "enlarge the weights that matter": ("awq",),
    "encode the weights that have a format": ("encode-weights",),
    "round the layers' inputs": (quantize_layer_inputs,),
}
_FOLD_QDQ: _Stages = {
    "prepare": (quantize_constants, move_conversions_past_reshapes),
    "fold": (fold_quantized_nodes,),
    "clean up": (cancel_round_trips, remove_unused_nodes),
}
_LOW_PRECISION: _Stages = {
    "write the chains out": (quantize_constants, expand_dequantize),
    "push them down": (
        move_dequantization_after_relu,
        move_dequantization_after_pool,
        move_dequantization_after_reshape,
        move_dequantization_after_concat,
        move_dequantization_after_clamp,
        move_dequantization_after_add,
        move_dequantization_after_layer,
    ),
}
_PIPELINES = {
    "to-integer": ("Turn a float graph into an integer one, as TOCO does.", _TO_INTEGER),
    "to-dynamic": ("Give the layers integer weights, and scales found at run time.", _TO_DYNAMIC),
    "to-formats": ("Put the weights of float layers into any number format.", _TO_FORMATS),
    "fold-qdq": (
        "Turn dequantize, op, quantize into one integer op, as a runtime does.",
        _FOLD_QDQ,
    ),
    "low-precision": ("Push each dequantization down the graph, as OpenVINO does.", _LOW_PRECISION),
}
_DEFAULTS = {
    "to-integer": {"alpha": "transformers"},
    "to-dynamic": {"activations": "dynamic"},
}


@hookimpl
def qlab_passes() -> list[Pass | Pipeline]:
    """Return the pipelines, the passes in them, and those that belong to no pipeline."""
    pipelines = []
    passes: dict[str, Pass] = {}
    for name, (summary, stages) in _PIPELINES.items():
        names = {stage: tuple(map(_name_of, members)) for stage, members in stages.items()}
        pipelines.append(Pipeline(name, summary, names, _DEFAULTS.get(name, {})))
        for members in stages.values():
            passes |= {each.name: each for each in members if isinstance(each, Pass)}
    others = [change_range, change_weight_bits, equalize_layers, fold_integer_sums]
    return [*pipelines, *passes.values(), *others]


def _name_of(member: Pass | str) -> str:
    return member if isinstance(member, str) else member.name
