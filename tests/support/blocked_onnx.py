"""Models of ONNX Runtime's ops on packed blocks, each with an input."""

import numpy as np

from support.onnx_files import one_node


def packed(codes, bits):
    per_byte = 8 // bits
    filled = np.pad(codes, ((0, 0), (0, -codes.shape[1] % per_byte)))
    places = (2**bits) ** np.arange(per_byte)
    return (filled.reshape(len(codes), -1, per_byte) @ places).astype(np.uint8)


def with_shape(model, shape):
    sizes = model.graph.output[0].type.tensor_type.shape.dim
    for size in shape:
        sizes.add(dim_value=size)
    return model


def matmul_nbits(
    bits, width, zero_points, *, bias=True, real_type="float32", shuffles=False, **attrs
):
    """Its rows are no multiple of a block, and have an odd number of blocks at most widths."""
    rng, depth, units = np.random.default_rng(0), 150, 5
    counts = (units, -(-depth // width))
    x = rng.normal(size=(2, 3, depth)).astype(real_type)
    x[0, 0, :width] = 0
    codes = rng.integers(0, 2**bits, (units, counts[1] * width))
    whole = rng.integers(0, 2**bits, counts)
    forms = {"packed": packed(whole, bits), "whole floats": whole.astype(real_type)}
    forms |= {"floats": (whole + 0.3).astype(real_type), None: None}
    stored = [
        packed(codes, bits).reshape(*counts, -1),
        rng.uniform(-1, 1, counts).astype(real_type),
        forms[zero_points],
        rng.permutation(np.arange(depth, dtype=np.int32) // width) if shuffles else None,
        rng.normal(size=units).astype(real_type) if bias else None,
    ]
    attrs |= {"K": depth, "N": units, "bits": bits, "block_size": width}
    model = one_node("MatMulNBits", [x], stored, [real_type], domain="com.microsoft", **attrs)
    return with_shape(model, (2, 3, units)), x


def gather_blocks(code_type, *, has_zero_points):
    """A table of uint8 has two codes in each byte."""
    rng, x = np.random.default_rng(0), np.array([[0, 5], [-1, 2]])
    codes, zero_points = rng.integers(0, 8, (6, 48)), rng.integers(0, 8, (6, 3))
    table, zeros = (
        packed(each, 4) if code_type == "uint8" else each.astype(code_type)
        for each in (codes, zero_points)
    )
    stored = [table, rng.uniform(1, 2, (6, 3)).astype(np.float32), *[zeros] * has_zero_points]
    attrs = {"version": 21, "domain": "com.microsoft", "block_size": 16}
    model = one_node("GatherBlockQuantized", [x], stored, ["float32"], **attrs)
    model.graph.node[0].input[:2] = ["in1", "in0"]
    return with_shape(model, (2, 2, 48)), x
