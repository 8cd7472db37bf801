"""Finding the large constants within an .onnx file, so that protobuf need not copy them.

A message is a row of fields. Each starts with a tag, (number << 3) | kind. A field of the kind 2
then has a length, and that many bytes: a string, or another message. The weights lie at

    model . graph (field 7) . initializer (field 5) . raw_data (field 9)
"""

from collections.abc import Iterator
from typing import NamedTuple

_GRAPH, _INITIALIZER, _RAW_DATA = (number << 3 | 2 for number in (7, 5, 9))
_SMALLEST_CUT = 1 << 16  # bytes
# Python is slow at this, so any further fields of a message stay in one piece, for protobuf.
_MOST_FIELDS, _MOST_FIELDS_OF_A_GRAPH = 100, 1 << 19
_THE_REST = 0  # the tag of that piece, which no field has


class _Field(NamedTuple):
    tag: int
    whole: memoryview
    body: memoryview


def cut_out_weights(content: memoryview) -> tuple[bytes, dict[int, memoryview]]:
    """Give the file without the data of its large initializers, and that data by their indices.

    It raises a ValueError or an IndexError for a damaged file.
    """
    weights: dict[int, memoryview] = {}
    model, index = [], 0
    for field in _fields(content):
        if field.tag != _GRAPH:
            model.append(bytes(field.whole))
            continue
        graph = []
        for inner in _fields(field.body, _MOST_FIELDS_OF_A_GRAPH):
            if inner.tag == _INITIALIZER and len(inner.body) >= _SMALLEST_CUT:
                parts = list(_fields(inner.body))
                weights.update((index, part.body) for part in parts if part.tag == _RAW_DATA)
                rest = [bytes(part.whole) for part in parts if part.tag != _RAW_DATA]
                graph.append(_message(_INITIALIZER, rest))
            else:
                graph.append(bytes(inner.whole))
            index += inner.tag == _INITIALIZER
        model.append(_message(_GRAPH, graph))
    return b"".join(model), weights


def _fields(message: memoryview, most: int = _MOST_FIELDS) -> Iterator[_Field]:
    start = 0
    for _ in range(most):
        if start == len(message):
            return
        tag, at = _number_at(message, start)
        kind = tag & 7
        if tag == 0:
            raise ValueError("zeros, as an unfinished download leaves them")
        if kind == 0:
            end = _number_at(message, at)[1]
        elif kind == 2:
            length, at = _number_at(message, at)
            end = at + length
        elif kind in (1, 5):
            end = at + (8 if kind == 1 else 4)
        else:
            raise ValueError("no kind of field that ONNX uses")
        if end > len(message):
            raise ValueError("a field is cut off")
        yield _Field(tag, message[start:end], message[at:end])
        start = end
    yield _Field(_THE_REST, message[start:], message[start:])


def _number_at(message: memoryview, at: int) -> tuple[int, int]:
    """Give a number and its end. Each byte has 7 bits of it, and a top bit for "more follow"."""
    number = 0
    for place in range(10):
        number |= (message[at + place] & 0x7F) << 7 * place
        if message[at + place] < 0x80:
            return number, at + place + 1
    raise ValueError("a number has no end")


def _message(tag: int, fields: list[bytes]) -> bytes:
    head, length = [tag], sum(map(len, fields))
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return b"".join([bytes([*head, length]), *fields])
