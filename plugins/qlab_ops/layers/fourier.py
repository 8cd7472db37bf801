"""The spectrum of a signal, as audio models compute it in front of their integer layers."""

import numpy as np

from qlab import Error, Kernel, Node, OpDef, Operand, Plan, Shape, Site, current_limits
from qlab_ops.shared.guards import require_type, rows_of
from qlab_ops.shared.signatures import always, steered_by


def _spectrum_shape(node: Node, x: Operand, lengths: Operand) -> Shape:
    sizes = lengths.integers()
    if x.rank < 2 or len(sizes) != 2 or min(sizes) < 1:
        raise Error(f"It cannot take a transform of the lengths {sizes} over the shape {x.shape}.")
    return (*x.shape[:-2], sizes[0], sizes[1] // 2 + 1)


def prepare_rfft2d(site: Site, x: Operand, lengths: Operand) -> Plan:
    """Transform the last two axes, in float64. Matches LiteRT to rounding error."""
    require_type(x, "input", ["float32"])
    sizes = lengths.integers()
    current_limits().check_array(site.output.shape, 16, "its spectrum in complex128")
    return Plan(lambda x, _: np.fft.rfft2(x.astype(np.float64), sizes).astype(np.complex64))


def prepare_complex_abs(site: Site, x: Operand) -> Plan:
    """y = |x|. Matches LiteRT to rounding error."""
    require_type(x, "input", ["complex64"])
    return Plan(lambda x: np.abs(x.astype(np.complex128)).astype(np.float32), rows_of(site, x))


OPS = (
    OpDef(
        "rfft2d",
        "The Fourier transform of real values over the last two axes.",
        steered_by("lengths"),
        types=always("complex64"),
        shapes=_spectrum_shape,
    ),
    OpDef("complex_abs", "The magnitude of a complex number.", types=always("float32")),
)
KERNELS = (Kernel("rfft2d", prepare_rfft2d), Kernel("complex_abs", prepare_complex_abs))
