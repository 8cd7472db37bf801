"""What `qlab.info` counted."""

from dataclasses import dataclass
from typing import Any

from qlab.graph import Graph, Node, NodeRef
from qlab.support.text import abridged, html_table, printable, shorten, text_table

_MOST_ROWS_SHOWN = 40
_COLUMNS = ("node", "multiply-adds", "weight bytes", "activation bytes")


@dataclass(frozen=True, repr=False)
class NodeInfo:
    """One node's part in a model's work and size.

    - `macs`: its multiply-adds, or None if they cannot be counted.
    - `weight_bytes`: the stored constants that it is the first to compute with.
    - `peak_activation_bytes`: all that is alive while it runs. That is its inputs, its outputs,
      the tensors that wait for a later node, and the model's state.
    - `format`: the number format of its weights, such as "q4_0", if they are stored in one.
    """

    node: Node
    macs: int | None
    weight_bytes: int
    peak_activation_bytes: int
    format: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain Python values."""
        figures = {n: getattr(self, n) for n in ("macs", "weight_bytes", "peak_activation_bytes")}
        return {"node": self.node.name, "op": self.node.op, **figures, "format": self.format}

    def __repr__(self) -> str:
        name, macs, weights, activations = _row(self)
        return (
            f"<{name}: {macs} multiply-adds, {weights} weight bytes, "
            f"{activations} activation bytes>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Info:
    """A model's work and size for one run: in all, and for its `nodes` in the order that they run.

    `info[node]` gives one node's figures. `file_bytes` is the size of the file that `qlab.save`
    writes, or None if it cannot. `uncounted` has a sentence for each thing that the totals leave
    out, and `notes` one for each thing that they assume.
    """

    graph: Graph
    nodes: tuple[NodeInfo, ...]
    file_bytes: int | None
    peak_activation_bytes: int
    uncounted: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def macs(self) -> int:
        """The multiply-adds of all layers and matrix products."""
        return sum(each.macs or 0 for each in self.nodes)

    @property
    def weight_bytes(self) -> int:
        """The bytes of weights, biases and other constants. Only number formats' scales count."""
        return sum(each.weight_bytes for each in self.nodes)

    @property
    def peak_node(self) -> Node | None:
        """The first node at which the activations reach their peak."""
        peak = max(self.nodes, key=lambda each: each.peak_activation_bytes, default=None)
        return peak.node if peak else None

    def __getitem__(self, node: NodeRef) -> NodeInfo:
        name = self.graph.node(node).name
        return next(each for each in self.nodes if each.node.name == name)

    __iter__ = None  # or Python would try info[0], info[1] and so on; `nodes` is the list

    @property
    def summary(self) -> str:
        """The whole model's figures."""
        file = "" if self.file_bytes is None else f" in a file of {self.file_bytes:,}"
        place = f" at {self.peak_node}" if self.peak_node else ""
        return (
            f"{shorten(self.graph.name)}{', as far as it can be counted' * bool(self.uncounted)}: "
            f"{self.macs:,} multiply-adds, {self.weight_bytes:,} bytes of weights{file}, "
            f"a peak of {self.peak_activation_bytes:,} bytes of activations{place}"
        )

    def table(self) -> list[tuple[str, ...]]:
        """Give a header and a row for each node."""
        if any(each.format for each in self.nodes):
            return [(*_COLUMNS, "format"), *((*_row(each), each.format) for each in self.nodes)]
        return [_COLUMNS, *map(_row, self.nodes)]

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain Python values."""
        totals = ("macs", "weight_bytes", "file_bytes", "peak_activation_bytes")
        return {
            "model": self.graph.name,
            **{name: getattr(self, name) for name in totals},
            "peak_node": self.peak_node and self.peak_node.name,
            "uncounted": list(self.uncounted),
            "notes": list(self.notes),
            "nodes": [each.to_dict() for each in self.nodes],
        }

    def _short_rows(self) -> list[tuple[str, ...]]:
        """Give the peak's row, and those of the nodes that compute and store the most."""
        ranked = [
            sorted(range(len(self.nodes)), key=lambda at: -(getattr(self.nodes[at], figure) or 0))
            for figure in ("peak_activation_bytes", "macs", "weight_bytes")
        ]
        named = [at for best in zip(*ranked, strict=True) for at in best]
        return abridged(self.table()[1:], _MOST_ROWS_SHOWN, named)

    def __repr__(self) -> str:
        remarks = map(printable, (*self.uncounted, *self.notes))
        return "\n".join(
            [self.summary, *remarks, text_table([self.table()[0], *self._short_rows()])]
        )

    def _repr_html_(self) -> str:
        caption = " ".join([f"{self.summary}.", *self.uncounted, *self.notes])
        return html_table(caption, self.table()[0], self._short_rows())


def _row(each: NodeInfo) -> tuple[str, ...]:
    macs = "unknown" if each.macs is None else f"{each.macs:,}"
    sizes = (f"{size:,}" for size in (each.weight_bytes, each.peak_activation_bytes))
    return (shorten(each.node.name), macs, *sizes)
