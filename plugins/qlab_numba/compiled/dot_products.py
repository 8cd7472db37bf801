"""The instruction at the heart of a layer: each int32 lane gains a short dot product.

    sums[i] += x[4i] * w[4i] + ... + x[4i + 3] * w[4i + 3]    for bytes
    sums[i] += x[2i] * w[2i] + x[2i + 1] * w[2i + 1]          for int16

For bytes, VNNI's `vpdpbusd` takes uint8 inputs and int8 weights, and Arm's `sdot` int8 for both.
Neither saturates, so the sums wrap around as a runtime's int32 does.
"""

import numpy as np

from qlab_numba.compiler import Value, intrinsic
from qlab_numba.compiler.machine_code import processor


def add_dot_products(sums: Value, inputs: Value, weights: Value) -> Value:
    """Give the sums plus those products, with the best instruction that the processor has."""
    instruction = None if processor().emulated else processor().dot_product
    of_bytes = weights.dtype == np.int8
    if instruction == "vnni":
        name = f"llvm.x86.avx512.{'vpdpbusd' if of_bytes else 'vpdpwssd'}.{32 * sums.lanes}"
        return intrinsic(name, sums, inputs.view(np.int32), weights.view(np.int32))
    if instruction == "sdot" and of_bytes:
        return intrinsic("llvm.aarch64.neon.sdot.{}.v16i8", sums, inputs, weights)
    # For int16 on x86-64, LLVM knows this pattern as `vpmaddwd`.
    products, size = inputs.to(np.int32) * weights.to(np.int32), weights.lanes // sums.lanes
    first, *others = (products.pick(range(at, products.lanes, size)) for at in range(size))
    return sums + sum(others, first)
