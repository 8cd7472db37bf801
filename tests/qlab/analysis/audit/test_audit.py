import pytest

import qlab

GRAPH = qlab.examples.load("digits-int8")


def rule_for(count, severity):
    return qlab.AuditRule(
        severity,
        lambda graph: [qlab.Finding(n, "Look.") for n in graph.nodes[:count]],
        severity,
        "Act.",
    )


def test_repeats_are_grouped_and_the_gravest_come_first():
    found = qlab.audit(GRAPH, [rule_for(4, "info"), rule_for(3, "error")])
    assert [(f.kind, len(f.nodes)) for f in found.findings] == [("error", 1)] * 3 + [("info", 4)]
    assert len(found.at_least("warning")) == 3
    assert str(found).endswith("info: info at conv2d_0 and 3 more. Look.\n    Act.")


@pytest.mark.parametrize(
    ("find", "message"),
    [
        (lambda graph: 1 / 0, "mine raised ZeroDivisionError"),
        (lambda graph: ["bad"], "mine must give Findings"),
    ],
)
def test_a_faulty_rule_is_named(find, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.audit(GRAPH, qlab.AuditRule("mine", find))
