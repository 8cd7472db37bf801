"""What is written in a graph's drawing: one card for each node, input and output."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

from qlab.graph import Graph, Node, Tensor
from qlab.plot.graph.repeats import Repeat
from qlab.support.text import counted, number, printable, shorten

_MOST_VALUES_SHOWN = 4
_MOST_DETAILS = 4
_LONGEST_NAME = 12  # on an edge or a constant. Longer ones show when the pointer rests there.


@dataclass(frozen=True)
class Card:
    """A box and the labels of the edges that leave it. `key` says which card it is in any graph.

    The tensors in `named` are labelled with their names, however long those are. `is_repeated`
    marks a block's nodes, and the card that stands for its repeats.
    """

    key: Hashable
    title: str
    details: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    writes: tuple[Tensor, ...] = ()
    node: Node | None = None
    tip: str = ""
    named: Collection[str] = ()
    is_repeated: bool = False


def cards_of(graph: Graph, nodes: Sequence[Node], named: Collection[str] = ()) -> list[Card]:
    """Give the cards of some nodes, and of the tensors that enter and leave them.

    The tensors in `named` show their names in any case.
    """
    whole = len(nodes) == len(graph.nodes)
    names = {node.name for node in nodes}
    written = dict.fromkeys(name for node in nodes for name in node.outputs)
    read = [
        name
        for node in nodes
        for name in node.present_inputs
        if _is_not_constant(graph.tensors[name])
    ]
    entering = dict.fromkeys([*(graph.inputs + graph.outputs if whole else ()), *read])

    cards = [
        Card(
            ("in", name),
            _entry_title(graph, name),
            writes=(graph.tensors[name],),
            tip=printable(name),
            named=named,
        )
        for name in entering
        if name not in written
    ]
    cards += [_node_card(graph, node, named) for node in nodes]
    outputs = set(graph.outputs)
    for name in {**written, **entering}:
        if title := _exit_title(graph, name, outputs, names if name in written else None):
            cards.append(Card(("out", name), title, reads=(name,), tip=printable(name)))
    return cards


def folded(cards: Sequence[Card], repeats: Sequence[Repeat]) -> list[Card]:
    """Keep the cards of each repeat's first block, and put one in the place of all its others."""
    firsts = {node.name for repeat in repeats for node in repeat.blocks[0]}
    owners = {node.name: index for index, each in enumerate(repeats) for node in each.others()}
    kept: list[Card] = []
    hidden: dict[int, list[Card]] = {}
    read_by: dict[str, set[int | None]] = {}
    for card in cards:
        name = card.node.name if card.node else ""
        for tensor in card.reads:
            read_by.setdefault(tensor, set()).add(owners.get(name))
        if name in owners:
            hidden.setdefault(owners[name], []).append(card)
        else:
            kept.append(replace(card, is_repeated=name in firsts))
    for index, own in hidden.items():
        written = {tensor.name: tensor for card in own for tensor in card.writes}
        reads = dict.fromkeys(name for card in own for name in card.reads if name not in written)
        writes = tuple(t for name, t in written.items() if read_by.get(name, set()) - {index})
        kept.append(replace(_repeat_card(repeats[index]), reads=tuple(reads), writes=writes))
    return kept


def _repeat_card(repeat: Repeat) -> Card:
    def span(nodes: Sequence[Node]) -> str:
        return f"{shorten(nodes[0].name, 24)} to {shorten(nodes[-1].name, 24)}"

    first, *others = repeat.blocks
    nodes = repeat.others()
    return Card(
        ("repeat", first[0].name),
        f"{counted(len(others), 'more block')} like the grey one",
        (f"which is {span(first)}", f"{counted(len(nodes), 'node')}: {span(nodes)}"),
        tip="\n".join(map(span, others[:100])),
        is_repeated=True,
    )


def edge_labels(card: Card) -> list[tuple[Tensor, str]]:
    """Give the lines below a card: each tensor's type, shape and parameters.

    A short name comes before them. A long one gets a line of its own, or none unless it is `named`.
    """
    lines = []
    for tensor in card.writes:
        is_short = len(tensor.name) <= _LONGEST_NAME
        if not is_short and tensor.name in card.named:
            lines.append((tensor, f"{shorten(tensor.name)}:"))
        name = f"{printable(tensor.name)}: " if is_short else ""
        lines.append((tensor, name + tensor.describe()))
    return lines


def _is_not_constant(tensor: Tensor) -> bool:
    return tensor.data is None


def _entry_title(graph: Graph, name: str) -> str:
    """Give the title of the card for a tensor that comes from outside the drawn nodes."""
    if producer := graph.producer(name):
        return f"from {shorten(producer.name, 24)}"
    tensor = graph.tensors[name]
    return "state" if tensor.is_state else "input" if _is_not_constant(tensor) else "constant"


def _exit_title(graph: Graph, name: str, outputs: set[str], shown: Collection[str] | None) -> str:
    """Give the title of the card for a tensor that leaves the drawn nodes, or "" if it stays."""
    if name in outputs:
        return "output"
    hidden = [] if shown is None else [n for n in graph.readers(name) if n.name not in shown]
    return f"to {shorten(hidden[0].name, 24)}" if hidden else ""


def _node_card(graph: Graph, node: Node, named: Collection[str]) -> Card:
    inputs = [graph.tensors[name] for name in node.present_inputs]
    title = shorten(node.name, 32)
    if not node.name.startswith(node.op[:40]):
        title += f" ({shorten(node.op, 24)})"
    if (activation := node.attrs.get("activation", "none")) != "none":
        title += f" + {shorten(str(activation), 16)}"
    constants = [tensor for tensor in inputs if not _is_not_constant(tensor)]
    unnamed = [_constant_text(tensor) for tensor in constants if tensor.name not in named]
    details = [", ".join(unnamed[:_MOST_DETAILS])] if unnamed else []
    details += [_constant_text(t, named=True) for t in constants if t.name in named]
    tip = [f"{name} = {value}" for name, value in node.to_dict()["attrs"].items()]
    tip += [f"reads {tensor.name}: {tensor.describe()}" for tensor in inputs]
    return Card(
        ("node", node.name, node.inputs, node.outputs),
        title,
        tuple(details),
        tuple(dict.fromkeys(tensor.name for tensor in inputs if _is_not_constant(tensor))),
        tuple(graph.tensors[name] for name in node.outputs),
        node,
        "\n".join(printable(line)[:300] for line in (node.op, *tip)),
        named,
    )


def _constant_text(tensor: Tensor, *, named: bool = False) -> str:
    label = shorten(tensor.name)
    data = tensor.data
    if data is None or data.size > _MOST_VALUES_SHOWN or data.dtype.kind not in "iuf":
        return (f"{label}: " if named else "") + tensor.describe().split()[0]
    values = " ".join(number(value) for value in data.ravel().tolist())
    name = f"{label} = " if named or len(tensor.name) <= _LONGEST_NAME else ""
    return name + (values if data.size == 1 else f"[{values}]")
