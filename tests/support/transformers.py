"""A one-block transformer with planted outliers, spelt out as PyTorch's exporters write it."""

import numpy as np

from support.onnx_files import from_text

WIDTH, VOCABULARY = 16, 50

_TEXT = """(int64[N, T] ids, int64[N, T] mask) => (float[N, T, 16] y) {
    rows = Gather(table, ids)
    seen = Cast<to=1>(mask)  unseen = Sub(one, seen)  low = Mul(unseen, lowest)
    bias = Unsqueeze(low, middle)

    mean = ReduceMean<axes=[-1]>(rows)  c = Sub(rows, mean)  squares = Pow(c, two)
    variance = ReduceMean<axes=[-1]>(squares)  safe = Add(variance, epsilon)  root = Sqrt(safe)
    standard = Div(c, root)  gained = Mul(standard, gain)  x = Add(gained, offset)

    q0 = MatMul(x, wq)  q1 = Add(bq, q0)  q2 = Reshape(q1, heads)  q = Transpose<perm=[0,2,1,3]>(q2)
    k0 = MatMul(x, wk)  k1 = Add(bk, k0)  k2 = Reshape(k1, heads)  k = Transpose<perm=[0,2,3,1]>(k2)
    v0 = MatMul(x, wv)  v1 = Add(bv, v0)  v2 = Reshape(v1, heads)  v = Transpose<perm=[0,2,1,3]>(v2)
    products = MatMul(q, k)  scaled = Div(products, two)  scores = Add(scaled, bias)
    p = Softmax<axis=-1>(scores)  mixed = MatMul(p, v)
    turned = Transpose<perm=[0,2,1,3]>(mixed)  joined = Reshape(turned, whole)
    o0 = MatMul(joined, wo)  o = Add(o0, bo)  stream = Add(o, rows)

    up0 = MatMul(stream, wu)  up = Add(up0, bu)
    g0 = Div(up, root2)  g1 = Erf(g0)  g2 = Add(g1, one)  g3 = Mul(up, g2)  g = Mul(g3, half)
    down0 = MatMul(g, wd)  down = Add(down0, bd)  y = Add(down, stream)
}"""


def small_transformer():
    """Give the ONNX model. Channel 3 of `x`, and of the GELU, is 60 times as wide as the others."""
    rng = np.random.default_rng(0)
    wide = np.where(np.arange(WIDTH) == 3, 60, 1)
    stored = {f"w{name}": rng.normal(size=(WIDTH, WIDTH)) / 4 for name in "qkvoud"}
    stored |= {f"b{name}": rng.normal(size=WIDTH) / 4 for name in "qkvoud"}
    stored |= {f"w{name}": stored[f"w{name}"] / wide[:, None] for name in "qkvd"}
    stored |= {"wu": stored["wu"] * wide, "gain": wide, "offset": rng.normal(size=WIDTH) / 4}
    stored |= {"table": rng.normal(size=(VOCABULARY, WIDTH)), "lowest": np.finfo("f").min}
    stored |= {"one": 1, "two": 2, "half": 0.5, "root2": 2**0.5, "epsilon": 1e-5}
    sizes = {"middle": [1, 2], "heads": [0, 0, 4, 4], "whole": [0, 0, WIDTH]}
    arrays = {name: np.asarray(values, np.float32) for name, values in stored.items()}
    return from_text(_TEXT, arrays | {name: np.int64(v) for name, v in sizes.items()}, opset=14)


def token_batch(seed, count=8, length=12):
    """Give ids and a mask, which hides up to half of each sequence."""
    rng = np.random.default_rng(seed)
    mask = np.int64(np.arange(length) < rng.integers(length // 2, length + 1, (count, 1)))
    return {"ids": rng.integers(1, VOCABULARY, (count, length)) * mask, "mask": mask}


def decibels(exact, found):
    return 10 * np.log10(np.sum(exact**2.0) / max(np.sum((found - exact) ** 2.0), 1e-20))
