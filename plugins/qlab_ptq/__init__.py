"""Post-training quantization: calibrators, weight rounding and bias correction."""

from qlab import Calibrator, Pass, hookimpl
from qlab_ptq.calibrators import CALIBRATORS
from qlab_ptq.fit_layers import fit_layers


@hookimpl
def qlab_calibrators() -> list[Calibrator]:
    """Give the calibrators."""
    return CALIBRATORS


@hookimpl
def qlab_passes() -> list[Pass]:
    """Give the pass that fits weights and biases to data."""
    return [fit_layers]
