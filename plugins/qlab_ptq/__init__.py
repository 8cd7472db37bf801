"""Post-training quantization: calibrators, weight rounding and bias correction."""

from qlab import Calibrator, Pass, hookimpl
from qlab_ptq.calibrators import CALIBRATORS
from qlab_ptq.fit_layers import fit_layers


@hookimpl
def qlab_calibrators() -> list[Calibrator]:
    """Return the calibrators."""
    return CALIBRATORS


@hookimpl
def qlab_passes() -> list[Pass]:
    """Return the pass that fits weights and biases to data."""
    return [fit_layers]
