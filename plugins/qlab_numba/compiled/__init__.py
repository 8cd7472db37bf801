"""The loops that are compiled. `qlab_numba.compiler` says how to read them.

Those that run a whole node take (x, second, y, scratch, samples): the bytes of up to two inputs and
of the output, memory to work in, and the number of samples. They may write SLACK bytes past the
output's end. Nothing here checks a size: the preparing code outside this package answers for that.
Set NUMBA_BOUNDSCHECK=1 to have an access outside an array stop the process.
"""

from qlab_numba.compiled.elementwise import clamp, dequantize, look_up, quantize, transpose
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
    "look_up",
    "multiply_rows",
    "pool",
    "processor",
    "quantize",
    "softmax",
    "transpose",
]

RUN_CALLS = bind(run_calls)  # every node needs it, and it shows at once whether compiling works
