"""A check compares what a pass found with what it needs. Its outcome is not known in advance."""

import ast
from pathlib import Path

import numpy as np
import pytest

import qlab
from qlab import QuantParams

ROOT = Path(__file__).parents[3]
FIELDS = {"Check": ("label", "value", "relation", "bound"), "either": ("label", "holds")}


def is_literal(expression):
    """Tell whether an expression reads no variable. `np.inf` and `range(2, 9)` read none."""
    names = {each.id for each in ast.walk(expression) if isinstance(each, ast.Name)}
    return names <= {"np", "math", "range", "float", "int", "str"}


def is_rigged(call):
    name = ast.unparse(call.func).rpartition(".")[2]
    if name not in FIELDS:
        return False
    given = dict(zip(FIELDS[name], call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    if name == "either":
        return is_literal(given["holds"])
    value, bound = given["value"], given["bound"]
    is_text_against_a_literal = isinstance(value, ast.JoinedStr) and is_literal(bound)
    return is_literal(value) or is_text_against_a_literal or ast.dump(value) == ast.dump(bound)


def rigged_checks(source):
    calls = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Call))
    return [ast.unparse(call) for call in calls if is_rigged(call)]


@pytest.mark.parametrize(
    ("source", "rigged"),
    [
        ('Check("readers", 0, "==", 0)', True),
        ('qlab.Check("its range", "computed", "==", "constant")', True),
        ('Check("scale", value=np.inf, relation="<", bound=np.inf)', True),
        ('Check("running it", f"a failure ({problem})", "==", "possible")', True),
        ('Check("scale", x.scale, "==", x.scale)', True),
        ('either("its bias", False, "constant", "computed")', True),
        ('Check("readers", len(readers), "==", 0)', False),
        ('either("its bias", bias.data is not None, "constant", "computed")', False),
    ],
)
def test_the_search_knows_a_rigged_check(source, rigged):
    assert bool(rigged_checks(source)) == rigged


def test_no_check_in_the_source_is_rigged():
    files = [*(ROOT / "qlab").rglob("*.py"), *(ROOT / "plugins").glob("qlab_*/**/*.py")]
    sources = [file.read_text(encoding="utf-8") for file in files]
    with_checks = [source for source in sources if "Check(" in source or "either(" in source]
    assert with_checks
    assert [check for source in with_checks for check in rigged_checks(source)] == []


def test_a_pass_with_nothing_to_compare_gives_its_reason_in_its_action():
    b = qlab.Builder()
    y = b.op("fully_connected", b.input("x", "float32", (1, 2)), b.constant([[1.0, 0], [0, 2]]))
    trace = qlab.transform(b.build(b.op("softmax", y)), "to-integer", data=np.float32([[-1, 3]]))
    first = {decision.pass_name: decision for decision in reversed(trace.decisions)}
    for name, reason in [
        ("observe-ranges", "x in [-1, 3]"),
        ("fill-ranges", "the op's fixed range"),
        ("quantize-weights", "int8 codes"),
    ]:
        assert first[name].applied
        assert first[name].checks == ()
        assert reason in first[name].action


def test_a_refusal_names_the_one_thing_that_is_wrong():
    b = qlab.Builder()
    x = b.op("dequantize", b.input("q", "int8", (1, 2), QuantParams(0.1)))
    graph = b.build(b.op("fully_connected", x, b.constant([[1.0, 2.0]])))
    refusal = qlab.transform(graph, "low-precision").decisions[-1]
    assert refusal.reason == "the number of its inputs with codes is 1 but must be 2"
    refusal = qlab.transform(graph, "change-range", output_range=(0, 1)).decisions[0]
    assert "its output's type is float32 but must be int8, uint8 or int16" in refusal.reason
