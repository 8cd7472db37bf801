import pytest

import qlab


@pytest.mark.parametrize(
    ("words", "op", "inputs", "attrs", "expected"),
    [
        ("always float32 | `dequantize`", "dequantize", ["int8"], {}, "float32"),
        ("always bool | `less`, `greater`", "greater", ["int8", "int8"], {}, "bool"),
        ("first input | `reshape`, `conv2d`", "conv2d", ["int16", "int8"], {}, "int16"),
        ("pools, `pad`", "pad", ["uint8", "int32"], {}, "uint8"),
        ("second input | `split`", "split", ["int32", "int8"], {"parts": 1}, "int8"),
        ("stated on the node | `cast`", "cast", ["int8"], {"to": "int32"}, "int32"),
        ("all inputs share | `add`, `mul`", "mul", ["int16", "int16"], {}, "int16"),
    ],
)
def test_the_table_of_type_rules(lesson, words, op, inputs, attrs, expected):
    lesson.says(words)
    b = qlab.Builder()
    names = [b.input(f"x{i}", dtype, (1,)) for i, dtype in enumerate(inputs)]
    untyped = b.build(b.op(op, *names, **attrs), infer=False)
    typed = qlab.transform(untyped, "propagate-data-types").graph
    assert typed.tensors[typed.outputs[0]].type_name == expected


def test_the_order_of_the_nodes_changes_only_the_steps(lesson):
    lesson.says("so the pass meets `less` first", "If an input has no type yet, it **waits**")
    first = lesson.run("backwards = ").scene.decision
    assert (first.node.op, first.outcome) == ("less", "waiting")
    forwards = qlab.transform(lesson["graph"], "propagate-data-types").graph
    assert lesson["trace"].graph.tensors == forwards.tensors
