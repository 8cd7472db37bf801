"""Post-training quantization: calibrators, SmoothQuant, weight rounding and bias correction."""

from qlab import Calibrator, Pass, hookimpl
from qlab_ptq.calibrators import CALIBRATORS
from qlab_ptq.encoding.awq import awq
from qlab_ptq.encoding.encode_weights import encode_weights
from qlab_ptq.fit_layers import fit_layers
from qlab_ptq.smoothing.smooth_quant import smooth_quant


@hookimpl
def qlab_calibrators() -> list[Calibrator]:
    """Return the calibrators."""
    return CALIBRATORS


@hookimpl
def qlab_passes() -> list[Pass]:
    """Return the passes that fit a model to data."""
    return [fit_layers, smooth_quant, awq, encode_weights]
