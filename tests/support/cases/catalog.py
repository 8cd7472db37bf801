"""The list of all makers of random one-op models."""

from functools import partial

CASES = {}

BASIC = "float32 int8 uint8"
QUANTIZED = f"{BASIC} int16"
ANY = f"{QUANTIZED} int32"


def cases(codes, kinds):
    """Register `make(draw, code, kind)` for each op code and each kind, which is mostly a type."""

    def register(make):
        for code in codes.split():
            for kind in kinds.split():
                CASES[f"{code}-{kind}"] = partial(make, code=code, kind=kind)
        return make

    return register
