"""An example plugin: MediaPipe's transposed convolution, a pass, an audit rule and a calibrator."""

import qlab
from qlab_example import transpose_conv
from qlab_example.needs_mediapipe import needs_mediapipe
from qlab_example.power_of_two import power_of_two
from qlab_example.use_builtin import use_builtin


@qlab.hookimpl
def qlab_ops() -> list[qlab.OpDef]:
    """Give the op."""
    return [transpose_conv.OP]


@qlab.hookimpl
def qlab_kernels() -> list[qlab.Kernel]:
    """Give its kernel."""
    return [transpose_conv.prepare_float]


@qlab.hookimpl
def qlab_passes() -> list[qlab.Pass]:
    """Give the pass."""
    return [use_builtin]


@qlab.hookimpl
def qlab_audits() -> list[qlab.AuditRule]:
    """Give the audit rule."""
    return [needs_mediapipe]


@qlab.hookimpl
def qlab_calibrators() -> list[qlab.Calibrator]:
    """Give the calibrator."""
    return [qlab.Calibrator("power-of-two", power_of_two)]
