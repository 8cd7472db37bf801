"""Wrong values to put in the place of right ones: numbers, lists, arrays, bytes and JSON."""

import json
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

import qlab

INTEGERS = (0, 1, -1, 2, 3, -2, 5, 17, 127, 255, 300, 3000, 65536, 10**7, 2**31 - 1, -(2**31))
LONGS = (*INTEGERS, 2**40, 2**62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 1e-45, 1e-38, 1e-20, 1e-9, 1e9, 1e20, 3e38, math.inf, -math.inf, math.nan)
TEXTS = (b"", b"\xff\xfe", b"a\0b", b"$\\x$<&", b"x" * 3000)
_JSON_VALUES = (None, True, False, 0, 1.5, 10**400, "", "text", [], [None], [[1]], {}, {"a": 1})
_JSON_TEXTS = ("", "..", "a\0b", "\ud800", "(", "x" * 3000, "x" * 300_000)


def other_number(old: float, rng: random.Random, extremes: tuple[int, ...] = INTEGERS) -> Any:
    """Give a neighbour of a number, or an extreme one."""
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return rng.choice(FLOATS)
    return rng.choice((old + 1, old - 1, rng.randrange(24), *rng.sample(extremes, 2)))


def other_list(old: list[Any], rng: random.Random) -> list[Any]:
    """Drop, repeat or shuffle entries."""
    place = rng.randrange(len(old) + 1)
    without, twice = old[:place] + old[place + 1 :], old[: place + 1] + old[place:]
    return rng.choice(([], without, twice, rng.sample(old, len(old)), old + old[-1:] * 70))


def other_array(old: qlab.Array, rng: random.Random) -> qlab.Array:
    """Change a flat array's length, or one of its values."""
    if not old.size:
        return np.ones(rng.randrange(5), old.dtype)
    if old.dtype != np.uint8 and rng.random() < 0.3:
        return old[other_list(list(range(old.size)), rng)]
    if old.dtype == np.uint8 and old.size % 4 == 0:  # the bytes of a constant
        kinds = ["int32", "int32", "float32", *["int64"] * (old.size % 8 == 0)]
        return other_array(old.view(rng.choice(kinds)), rng).view(np.uint8)
    new, place = old.copy(), rng.randrange(old.size)
    number = other_number(old[place].item(), rng, LONGS if old.itemsize == 8 else INTEGERS)
    with np.errstate(all="ignore"):
        new[place] = np.array(number).astype(old.dtype)
    return new


def other_shape(old: list[int], rng: random.Random) -> list[int]:
    """Give a shape with as many values, so that the stored bytes still fill it."""
    place = rng.randrange(len(old) + 1)
    longer, merged = [*old[:place], 1, *old[place:]], [math.prod(old[:place]), *old[place:]]
    return rng.choice((longer, merged, [math.prod(old)], rng.sample(old, len(old))))


def other_bytes(content: bytes, rng: random.Random, within: int | None = None) -> bytes:
    """Cut a file off, blank or repeat its end, or overwrite a few bytes `within` its start."""
    place = rng.randrange(min(len(content), within or len(content)) + 1)
    if rng.random() < 0.25:
        rest = content[place:]
        return content[:place] + rng.choice((b"", b"", bytes(len(rest)), rest * 2))
    patch = rng.choice(
        (rng.randbytes(1), rng.randbytes(1), rng.randbytes(8), b"\xff" * 4, bytes(4))
    )
    return content[:place] + patch + content[place + len(patch) :]


def other_json(content: bytes, rng: random.Random) -> bytes:
    """Drop, rename or change one entry, at any depth."""
    try:
        root = json.loads(content)
    except ValueError:
        return content
    # The owner is chosen first, so that a vocabulary gets no more turns than a few settings do.
    if not (owners := [each for each in _containers_in(root) if each]):
        return content
    weights = [min(len(each), 8) ** 2 for each in owners]
    (owner,) = rng.choices(owners, weights)
    keys = list(owner) if isinstance(owner, dict) else range(len(owner))
    old = owner[key := rng.choice(keys)]
    if (luck := rng.random()) < 0.15:
        del owner[key]
    elif luck < 0.25 and isinstance(owner, dict):
        owner[rng.choice((*_JSON_TEXTS, key[1:], key.replace("0", "7")))] = owner.pop(key)
    elif luck < 0.45 or old is None or isinstance(old, dict):
        owner[key] = rng.choice((*_JSON_VALUES, owner[rng.choice(keys)]))
    elif isinstance(old, list):
        is_shape = key == "shape" and all(type(size) is int for size in old)
        owner[key] = other_shape(old, rng) if is_shape else other_list(old, rng)
    elif isinstance(old, str):
        words = [v for each in owners if isinstance(each, dict) and type(v := each.get(key)) is str]
        owner[key] = rng.choice(rng.choice((_JSON_TEXTS, words or _JSON_TEXTS)))
    else:
        owner[key] = other_number(old, rng, LONGS)
    return json.dumps(root).encode()


def _containers_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        yield value
        for each in value.values() if isinstance(value, dict) else value[:8]:
            yield from _containers_in(each)
