"""The gradients of the built-in ops, by which `qlab.finetune` trains.

Each is the chain rule for one op. Its docstring says what the op computes. It gets `dy`, which is
how fast the loss grows with each output, and gives the same for each input.
"""

from qlab import Gradient, hookimpl
from qlab_train import activations, arithmetic, attention, layers, movement, normalization, pools


@hookimpl
def qlab_gradients() -> list[Gradient]:
    """Return each gradient that the files of this package define."""
    files = (activations, arithmetic, attention, layers, normalization, pools)
    defined = (value for file in files for value in vars(file).values())
    return [*(value for value in defined if isinstance(value, Gradient)), *movement.GRADIENTS]
