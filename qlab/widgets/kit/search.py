"""Finding a node by any name in its graph, or by a part of one."""

from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import ipywidgets

from qlab.graph import Graph, NodeRef
from qlab.support.errors import Error
from qlab.support.text import shorten
from qlab.widgets.kit.controls import look_of_a_field


def names_in(graph: Graph) -> list[str]:
    """Give the nodes' names, then those that they have in their file, then their tensors' names."""
    names = [node.name for node in graph.nodes] + [node.alias for node in graph.nodes]
    names += [name for node in graph.nodes for name in (*node.outputs, *node.present_inputs)]
    return [name for name in dict.fromkeys(names) if name]


def or_its_reader(graph: Graph, ref: NodeRef) -> NodeRef:
    """Turn the name of an input or a constant into its first reader's. Leave any other `ref` be."""
    try:
        graph.node(ref)
    except Error:
        if isinstance(ref, str) and (readers := graph.readers(ref)):
            return readers[0].name
    return ref


def search_box(names: Iterable[str], go_to: Callable[[str], object]) -> Any:
    """Make a box that suggests `names`, and calls `go_to` with the one that is entered.

    A part of a name will do, in either case. `go_to` may raise an `Error`, and then gets the next
    match. A note beside the box says what came of it.
    """
    known = list(dict.fromkeys(names))
    box = ipywidgets.Combobox(
        options=known,
        placeholder="a node or a tensor",
        continuous_update=False,
        **look_of_a_field(
            "find", "Type a node's or a tensor's name, or a part of it, and press Enter."
        ),
    )
    note = ipywidgets.HTML()

    def search(text: str) -> str:
        matches = [text] if text in known else [n for n in known if text.lower() in n.lower()]
        problems = []
        for name in matches:
            try:
                go_to(name)
            except Error as problem:
                problems.append(str(problem))
            else:
                return f"{shorten(name)}, one of {len(matches)} matches" if matches[1:] else ""
        return problems[0] if problems else f"No node or tensor has {text!r} in its name."

    def follow(change: Any) -> None:
        note.value = escape(search(text)) if (text := change.new.strip()) else ""

    box.observe(follow, "value")
    return ipywidgets.HBox([box, note], layout={"flex_flow": "row wrap"})
