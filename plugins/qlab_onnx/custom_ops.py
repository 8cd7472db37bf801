"""A plugin's ops in a file.

Its `Spelling` is named "domain::OpType". With none, it goes by its own name in the domain "qlab".
"""

from collections.abc import Mapping
from typing import Any

from qlab import Node, OpDef, Spelling

_DEFAULT_DOMAIN = "qlab"


def spelling_of(definition: OpDef) -> Spelling | None:
    """Give an op's spelling, unless it is one of a runtime's own."""
    default = None if definition.standard else Spelling(f"{_DEFAULT_DOMAIN}::{definition.name}")
    return definition.spellings.get("onnx", default)


def read_custom(
    domain: str, kind: str, attrs: Mapping[str, Any], ops: Mapping[str, OpDef]
) -> tuple[str, dict[str, Any]] | None:
    """Give the op and the attributes for a node that some plugin spells in this way."""
    for definition in ops.values():
        spelling = spelling_of(definition)
        if spelling and spelling.name.rpartition("::")[::2] == (domain, kind):
            decoded = spelling.decode(attrs) if spelling.decode else attrs
            return definition.name, definition.complete_attrs(decoded)
    return None


def written_form(spelling: Spelling, node: Node) -> tuple[str, dict[str, Any]]:
    """Give a node's op type, and its attributes with its domain."""
    domain, _, kind = spelling.name.rpartition("::")
    attrs = spelling.encode(node.attrs) if spelling.encode else node.attrs
    return kind, {"domain": domain or None, **{k: v for k, v in attrs.items() if v is not None}}
