"""Post-training quantization: calibrators, weight rounding and bias correction."""

from qlab import Calibrator, hookimpl


@hookimpl
def qlab_calibrators() -> list[Calibrator]:
    """Give the calibrators."""
    return []
