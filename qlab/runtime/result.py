"""What a run gives back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.errors import unknown
from qlab.frozen import Array
from qlab.graph import Graph, plain
from qlab.quant import dequantize
from qlab.text import counted, html_table, number, shorten

_MOST_VALUES_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outputs of a run, and any other tensors that were kept. All are read-only.

    `kernels` names the kernel that ran each node, and `declined` gives the reason of each one that
    was asked before it. `caveats` says, by node, where the result may differ from that of the
    runtime which `arithmetic` names.
    """

    graph: Graph
    output_names: tuple[str, ...]
    tensors: Mapping[str, Array]
    arithmetic: str
    kernels: Mapping[str, str]
    declined: Mapping[str, Mapping[str, str]]
    caveats: Mapping[str, str]

    @property
    def outputs(self) -> tuple[Array, ...]:
        """The output arrays, in order."""
        return tuple(self.tensors[name] for name in self.output_names)

    def __getitem__(self, name: str) -> Array:
        if name not in self.tensors:
            hint = "Run with keep='all' to keep every tensor, or read .outputs."
            raise unknown("kept tensor", name, self.tensors, hint)
        return self.tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def real(self, name: str) -> Array:
        """Give a kept tensor as the real values that its codes stand for."""
        values, tensor = self[name], self.graph.tensors[name]
        if tensor.quant is None or values.dtype.kind not in "iu":
            return values
        return dequantize(values, tensor.quant)

    def to_dict(self) -> dict[str, Any]:
        """Give the outputs as plain Python values."""
        outputs = [
            {"name": name, "dtype": a.dtype.name, "shape": list(a.shape), "values": plain(a)}
            for name, a in zip(self.output_names, self.outputs, strict=True)
        ]
        return {"arithmetic": self.arithmetic, "outputs": outputs, "caveats": dict(self.caveats)}

    def _title(self) -> str:
        others = len(self.tensors) - len(set(self.output_names))
        kept = f", {counted(others, 'more tensor')} kept" if others else ""
        doubts = "; ".join(dict.fromkeys(self.caveats.values()))
        return f"Result ({self.arithmetic}{kept})" + (f". May differ: {doubts}" if doubts else "")

    def _rows(self) -> list[tuple[str, str, str]]:
        return [
            (shorten(name), f"{array.dtype}{list(array.shape)}", _preview(array))
            for name, array in zip(self.output_names, self.outputs, strict=True)
        ]

    def __repr__(self) -> str:
        lines = [f"  {name}: {kind} {values}" for name, kind, values in self._rows()]
        return "\n".join([self._title(), *lines])

    def _repr_html_(self) -> str:
        return html_table(self._title(), ("output", "type", "values"), self._rows())


def _preview(array: Array) -> str:
    shown = np.ravel(array)[:_MOST_VALUES_SHOWN].tolist()
    words = [number(value) if isinstance(value, float) else str(value) for value in shown]
    return f"[{', '.join(words)}{', ...' if array.size > len(shown) else ''}]"
