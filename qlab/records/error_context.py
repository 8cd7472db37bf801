"""Naming the node, and the plugin code, at which something went wrong."""

from collections.abc import Iterator
from contextlib import contextmanager

from qlab.graph import Node
from qlab.support.errors import Error
from qlab.support.text import printable


@contextmanager
def at_node(node: Node, culprit: str = "The op's definition") -> Iterator[None]:
    """Put the node's name on an error, and turn a crash in a plugin into one."""
    try:
        yield
    except Error as problem:
        raise Error(f"Node {node} ({printable(node.op)}): {problem}") from problem.__cause__
    except Exception as crash:
        raise Error(
            f"Node {node} ({printable(node.op)}): {culprit} raised {type(crash).__name__}: {crash}"
        ) from crash


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn a crash in a plugin into an error that names it, where there is no node to name."""
    try:
        yield
    except Error:
        raise
    except Exception as crash:
        raise Error(f"{culprit} raised {type(crash).__name__}: {crash}") from crash
