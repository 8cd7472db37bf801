"""Seeded random operands. Scales are often powers of two or one-digit numbers, which force ties."""

import numpy as np

from support.tflite_files import ACTIVATIONS, fed, result


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def flag(self):
        return self.pick(False, True)

    def shape(self, lowest_rank=1, highest_rank=4, largest=6):
        rank = self.integer(lowest_rank, highest_rank)
        return tuple(self.integer(1, largest) for _ in range(rank))

    def activation(self):
        return ACTIVATIONS[self.pick("none", "none", "relu", "relu6", "relu_n1_to_1")]

    def scale(self, near=0.05):
        """Give a float32 scale within a few times `near`."""
        rough = near * 2.0 ** self.rng.uniform(-1.5, 1.5)
        return float(np.float32(self.pick(2.0 ** round(np.log2(rough)), f"{rough:.0e}", rough)))

    def zero_point(self, dtype):
        if dtype == "int16":
            return 0
        info = np.iinfo(dtype)
        middle = (info.min + info.max + 1) // 2
        return int(self.pick(info.min, info.max, middle, *self.rng.integers(info.min, info.max, 3)))

    def params(self, dtype, near=0.05):
        """Give (scale, zero point), or nothing for a type that has none."""
        if dtype not in ("int8", "uint8", "int16"):
            return ()
        return self.scale(near / 256 if dtype == "int16" else near), self.zero_point(dtype)

    def values(self, dtype, shape, low=None, high=None):
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.7)
        if dtype.startswith("float"):
            return np.asarray(self.rng.uniform(low or -4, high or 4, shape), dtype)
        info = np.iinfo(dtype if np.dtype(dtype).itemsize <= 2 else "int8")
        low, high = info.min if low is None else low, info.max if high is None else high
        return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))

    def tensor(self, dtype, shape, near=0.05):
        return fed(self.values(dtype, shape), *self.params(dtype, near))

    def output(self, dtype, near=0.05):
        return result(dtype, *self.params(dtype, near))

    def broadcasting_shapes(self):
        """Give two shapes that broadcast, often equal ones."""
        full = self.shape(largest=9)
        if self.flag():
            return full, full
        first, second = (tuple(self.pick(size, size, 1) for size in full) for _ in range(2))
        return self.pick((first, second), (first, second[self.integer(0, len(full)) :]))


def like(spec):
    """Give an output with the type and the parameters of an input."""
    return result(spec.dtype, spec.scale, spec.zero_point)


def every_code(dtype):
    info = np.iinfo(dtype)
    return np.arange(info.min, info.max + 1).astype(dtype)[np.newaxis]
