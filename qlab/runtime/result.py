"""What a run gives back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from qlab.graph import Graph, plain
from qlab.graph.names import tensor_named
from qlab.quant import dequantize, is_integer, is_small_float
from qlab.support.errors import Error, unknown
from qlab.support.frozen import Array
from qlab.support.text import counted, html_table, number, shorten

_MOST_VALUES_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outputs of a run, and any other tensors that were kept. All are read-only.

    `kernels` names the kernel that ran each node, and `declined` gives the reason of each one that
    was asked before it. `caveats` says, by node, where the result may differ from that of the
    runtime which `arithmetic` names.

    `result[name]` gives a tensor, by its own name or by its node's. NumPy takes a result with one
    output as that array, codes and all, so `np.argmax(result)` works.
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
        return self.tensors[self._kept(name)]

    def _kept(self, name: str) -> str:
        found = tensor_named(self.graph, name)
        if found is None or found not in self.tensors:
            hint = "Run with keep='all' to keep every tensor, or read .outputs[0]."
            raise unknown("kept tensor", name, self.tensors, hint)
        return found

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if len(self.output_names) != 1:
            count = counted(len(self.output_names), "output")
            raise Error(f"A result with {count} is not one array. Pick one: result.outputs[0].")
        return np.array(self.outputs[0], dtype, copy=copy)

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def real(self, name: str) -> Array:
        """Give a kept tensor as the real values that its codes stand for."""
        values, tensor = self[name], self.graph.tensors[self._kept(name)]
        if tensor.quant is None or not (is_integer(values.dtype) or is_small_float(values.dtype)):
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

    def _meaning(self, name: str) -> str:
        """Give the real values of an output that holds codes, and its parameters."""
        tensor = self.graph.tensors[name]
        if not tensor.is_quantized or tensor.quant_fault:
            return ""
        return f"{_preview(self.real(name))} with {tensor.quant}"

    def _rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (
                shorten(name),
                f"{array.dtype}{list(array.shape)}",
                _preview(array),
                self._meaning(name),
            )
            for name, array in zip(self.output_names, self.outputs, strict=True)
        ]

    def __repr__(self) -> str:
        lines = [self._title()]
        for name, kind, values, meaning in self._rows():
            lines.append(f"  {name}: {kind} {values}")
            if meaning:
                lines.append(f"    real values {meaning}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        header, rows = ("output", "type", "values", "real values"), self._rows()
        width = len(header) if any(meaning for *_, meaning in rows) else len(header) - 1
        return html_table(self._title(), header[:width], [row[:width] for row in rows])


def _preview(array: Array) -> str:
    shown = np.ravel(array)[:_MOST_VALUES_SHOWN].tolist()
    words = [number(value) if isinstance(value, float) else str(value) for value in shown]
    return f"[{', '.join(words)}{', ...' if array.size > len(shown) else ''}]"
