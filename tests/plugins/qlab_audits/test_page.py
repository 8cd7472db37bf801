"""The reference page lists the rules as they are."""

import re
from pathlib import Path

import qlab

PAGE = Path(__file__).parents[3] / "docs" / "audits.md"


def test_the_table_has_every_kind_with_its_severity():
    rows = re.findall(r"^\| `([a-z-]+)` \| (\w+) \|", PAGE.read_text("utf-8"), re.MULTILINE)
    with qlab.Registry().activate():
        rules = qlab.current_registry().audits.values()
    assert sorted(rows) == sorted((rule.name, rule.severity) for rule in rules)
