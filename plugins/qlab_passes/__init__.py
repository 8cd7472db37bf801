"""qlab's passes, one per file, and the pipelines."""

from qlab import Pass, Pipeline, hookimpl
from qlab_passes.cancel_round_trips import cancel_round_trips
from qlab_passes.choose_parameters import choose_parameters
from qlab_passes.expand_dequantize import expand_dequantize
from qlab_passes.fill_ranges import fill_ranges
from qlab_passes.fold_batch_norm import fold_batch_norm
from qlab_passes.fold_constants import fold_constants
from qlab_passes.fuse_activations import fuse_activations
from qlab_passes.make_edges_integer import make_edges_integer
from qlab_passes.move_dequantization_after_relu import move_dequantization_after_relu
from qlab_passes.observe_ranges import observe_ranges
from qlab_passes.propagate_data_types import propagate_data_types
from qlab_passes.quantize_nodes import quantize_nodes
from qlab_passes.quantize_weights import quantize_weights
from qlab_passes.remove_trivial_activation import remove_trivial_activation
from qlab_passes.remove_trivial_clamp import remove_trivial_clamp
from qlab_passes.remove_unused_nodes import remove_unused_nodes
from qlab_passes.take_fake_quant_ranges import take_fake_quant_ranges

_TO_INTEGER = {
    "find the types": (propagate_data_types,),
    "simplify": (fold_constants, fold_batch_norm, take_fake_quant_ranges, fuse_activations),
    "observe": (observe_ranges,),
    "complete the ranges": (fill_ranges,),
    "choose parameters": (choose_parameters,),
    "quantize the weights": (quantize_weights,),
    "quantize the nodes": (quantize_nodes,),
    "remove conversions": (cancel_round_trips, remove_unused_nodes),
    "finish": (make_edges_integer, remove_trivial_activation, remove_trivial_clamp),
}


@hookimpl
def qlab_passes() -> list[Pass | Pipeline]:
    """Give the passes and the pipelines."""
    stages = {stage: tuple(each.name for each in passes) for stage, passes in _TO_INTEGER.items()}
    return [
        Pipeline("to-integer", "Turn a float graph into an int8 one, as TOCO does.", stages),
        *(each for passes in _TO_INTEGER.values() for each in passes),
        expand_dequantize,
        move_dequantization_after_relu,
    ]
