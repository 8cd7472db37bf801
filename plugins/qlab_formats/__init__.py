"""Number formats: each is a grid, a block shape, and a rule and a type for its scales.

A format's file draws its bits, and has what encodes beside what decodes.
"""

from qlab import NumberFormat, hookimpl
from qlab_formats.integers import INTEGERS
from qlab_formats.iq4_nl import IQ4_NL
from qlab_formats.mx import MXFP4, MXFP8
from qlab_formats.nf4 import NF4
from qlab_formats.nvfp4 import NVFP4
from qlab_formats.q4_0 import Q4_0
from qlab_formats.q4_1 import Q4_1
from qlab_formats.q4_k import Q4_K
from qlab_formats.q5_0 import Q5_0
from qlab_formats.q6_k import Q6_K
from qlab_formats.q8_0 import Q8_0
from qlab_formats.small_floats import BFLOAT16, FLOAT4_E2M1FN, FLOAT8_E4M3FN, FLOAT8_E5M2


@hookimpl
def qlab_number_formats() -> list[NumberFormat]:
    """Return the number formats."""
    return [
        *(BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT4_E2M1FN),
        *(MXFP8, MXFP4, NVFP4, NF4),
        *(Q8_0, Q5_0, Q4_0, Q4_1, IQ4_NL, Q4_K, Q6_K),
        *INTEGERS,
    ]
