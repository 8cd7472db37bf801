"""qlab's passes, one per file."""

from qlab import Pass, hookimpl
from qlab_passes.expand_dequantize import expand_dequantize
from qlab_passes.move_dequantization_after_relu import move_dequantization_after_relu
from qlab_passes.propagate_data_types import propagate_data_types
from qlab_passes.remove_trivial_activation import remove_trivial_activation


@hookimpl
def qlab_passes() -> list[Pass]:
    """Give the passes."""
    return [
        remove_trivial_activation,
        propagate_data_types,
        expand_dequantize,
        move_dequantization_after_relu,
    ]
