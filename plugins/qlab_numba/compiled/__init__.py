"""The loops that are compiled. `qlab_numba.compiler` says how to read them.

Those that run a whole node take (x, second, y, scratch, samples): the bytes of up to two inputs and
of the output, memory to work in, and the number of samples. They may write SLACK bytes past the
output's end. Nothing here checks a size: the preparing code outside this package answers for that.
Set NUMBA_BOUNDSCHECK=1 to have an access outside an array stop the process.
"""

from qlab_numba.compiled.dynamic import (
    find_parameters,
    multiply_less_zero_point,
    quantize_dynamically,
    take_parameter,
)
from qlab_numba.compiled.elementwise import clamp, dequantize, look_up, quantize, transpose
from qlab_numba.compiled.floats import map_floats
from qlab_numba.compiled.layers import convolve, multiply_rows
from qlab_numba.compiled.pools import pool
from qlab_numba.compiled.sinks import count_and_clamp
from qlab_numba.compiled.softmax import softmax
from qlab_numba.compiled.stretch import run_calls
from qlab_numba.compiled.tiles import compute_tiles
from qlab_numba.compiler import bind
from qlab_numba.compiler.machine_code import processor

__all__ = [
    "RUN_CALLS",
    "bind",
    "clamp",
    "compute_tiles",
    "convolve",
    "count_and_clamp",
    "dequantize",
    "find_parameters",
    "look_up",
    "map_floats",
    "multiply_less_zero_point",
    "multiply_rows",
    "pool",
    "processor",
    "quantize",
    "quantize_dynamically",
    "softmax",
    "take_parameter",
    "transpose",
]

RUN_CALLS = bind(run_calls)  # every node needs it, and it shows at once whether compiling works
