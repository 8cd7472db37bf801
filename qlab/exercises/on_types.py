"""The exercises of lesson 05, on how types flow through a graph."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, permutations, product
from random import Random
from typing import Any

from qlab.exercises.checker import Exercise
from qlab.records import OpDef
from qlab.registry import register
from qlab.rewrite import transform
from qlab.rewrite.builder import Builder

_CODE_TYPES = ("int8", "uint8", "int16")
_NUMBER_TYPES = (*_CODE_TYPES, "int32", "float32")
# The lesson's table: an op's output has a fixed type, or that of the input at this position.
_TYPE_RULES: Mapping[str, str | int] = {
    "add": 0,
    "dequantize": "float32",
    "less": "bool",
    "reshape": 0,
    "split": 1,
}


def _nodes_to_type(_: Random) -> Iterator[tuple[str, list[str | None]]]:
    """Yield each op with each type that it takes, and with every choice of inputs unknown."""
    nodes = [("dequantize", [dtype]) for dtype in _CODE_TYPES]
    for dtype in _NUMBER_TYPES:
        nodes += [("add", [dtype, dtype]), ("less", [dtype, dtype])]
        nodes += [("reshape", [dtype, "int32"]), ("split", ["int32", dtype])]
    for op, types in nodes:
        yield from ((op, list(known)) for known in product(*((each, None) for each in types)))


def _look_up_type(op: str, types: Sequence[str | None], **wrong_rules: str | int) -> str | None:
    """Give an op's output type from the table, even if an input's type is unknown."""
    rule = {**_TYPE_RULES, **wrong_rules}[op]
    return rule if isinstance(rule, str) else types[rule]


def _type_or_wait(op: str, types: Sequence[str | None], **wrong_rules: str | int) -> str | None:
    return _look_up_type(op, types, **wrong_rules) if all(types) else None


_OUTPUT_TYPE = Exercise(
    "op input_types",
    by_hand=[
        ("add", ["int8", "int8"], "int8"),
        ("dequantize", ["uint8"], "float32"),
        ("less", ["float32", "float32"], "bool"),
        ("reshape", ["uint8", "int32"], "uint8"),
        ("split", ["int32", "int8"], "int8"),
        ("dequantize", [None], None),
        ("reshape", ["uint8", None], None),
    ],
    generate=_nodes_to_type,
    reference=_type_or_wait,
    slips={
        "Not every op passes its first input's type on. See the table.": partial(
            _type_or_wait, dequantize=0, less=0, split=0
        ),
        "The first input of split is the axis, not the data.": partial(_type_or_wait, split=0),
        "The second input of reshape holds sizes, not data.": partial(_type_or_wait, reshape=1),
        "A comparison gives bool.": partial(_type_or_wait, less=0),
        "dequantize always gives float32.": partial(_type_or_wait, dequantize=0),
        "A node waits while any of its inputs has no type.": _look_up_type,
    },
)


def _visiting_orders(random: Random) -> Iterator[tuple[list[int]]]:
    for length in (1, 2, 3, 4):
        yield from ((list(order),) for order in permutations(range(length)))
    for length in range(5, 13):
        yield (random.sample(range(length), length),)
    yield (list(range(12)),)
    yield (list(reversed(range(12))),)


def _count_rounds(order: Sequence[int]) -> int:
    """Count one round, and one more for each node that is visited before its producer."""
    visited_at = [order.index(node) for node in range(len(order))]
    return 1 + sum(reader < producer for producer, reader in pairwise(visited_at))


_ROUNDS_NEEDED = Exercise(
    "order",
    by_hand=[
        ([0, 1, 2], 1),
        ([2, 1, 0], 3),
        ([1, 0, 2], 2),
        ([0, 2, 1, 4, 3], 3),
        ([1, 3, 0, 2], 3),
    ],
    generate=_visiting_orders,
    reference=_count_rounds,
    slips={
        "Do not count the last round, which changes nothing.": lambda order: (
            _count_rounds(order) + 1
        ),
        "A type that is set early in a round is known later in that round.": len,
        "A node that comes before its producer has to wait for the next round.": lambda order: 1,
        "Count the first round too.": lambda order: _count_rounds(order) - 1,
    },
)


def _try_type_rule(type_rule: Any, scores_type: str) -> list[str] | None:
    """Give the output types that the real pass finds for an op with this rule, or None if none."""
    with register(OpDef("best", outputs=2, types=type_rule), "the exercise's op"):
        b = Builder()
        graph = b.build(b.op("best", b.input("scores", scores_type, (10,))), infer=False)
        typed = transform(graph, "propagate-data-types").graph
    names = [typed.tensors[name].type_name for name in typed.outputs]
    return None if set(names) == {"unknown"} else names


_BEST_TYPES = Exercise(
    "scores_type",
    by_hand=[("float32", ["float32", "int32"]), ("int8", ["int8", "int32"])],
    generate=lambda _: [(dtype,) for dtype in _NUMBER_TYPES],
    reference=lambda dtype: [dtype, "int32"],
    slips={
        "A position is int32, whatever the scores are.": lambda dtype: [dtype, dtype],
        "The best score has the type of the scores: inputs[0].": lambda _: ["float32", "int32"],
        "The score comes first, and its position second.": lambda dtype: ["int32", dtype],
        "Only the position is int32. Return a list of two types.": lambda _: ["int32", "int32"],
    },
    as_function=lambda answer: partial(_try_type_rule, answer),
)

EXERCISES = {
    "output_type": _OUTPUT_TYPE,
    "rounds_needed": _ROUNDS_NEEDED,
    "best_types": _BEST_TYPES,
}
