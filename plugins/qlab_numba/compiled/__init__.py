"""The code that Numba compiles. Importing it compiles every kernel, or loads it from the disk.

Nothing here checks a type or an index. The preparing code outside this package answers for both.
Set NUMBA_BOUNDSCHECK=1 to have every call and every access checked, those of vectors too.
"""

from qlab_numba.compiled.elementwise import clamp, dequantize, look_up, quantize
from qlab_numba.compiled.layers import convolve
from qlab_numba.compiled.pools import pool
from qlab_numba.compiled.sinks import merge_copies

__all__ = ["clamp", "convolve", "dequantize", "look_up", "merge_copies", "pool", "quantize"]
