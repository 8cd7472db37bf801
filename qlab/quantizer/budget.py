"""Fitting a model into a number of bytes, by giving 4-bit weights to the layers that bear it best.

Files pack weights in 4 bits or in 8, so those are the two choices: 5 bits would save nothing.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from qlab.data.model_files import saved_bytes
from qlab.graph import Graph, Node
from qlab.quantizer.conversion import Conversion
from qlab.quantizer.trial import Trial, error_share
from qlab.runtime import inputs_by_role
from qlab.support.errors import Error
from qlab.support.progress import progress


@dataclass(frozen=True)
class Saving:
    """What 4-bit weights in one layer would save, and the `harm` that they do by themselves.

    That is the power of the error that they add to the output, as a share of the output's own.
    """

    layer: str
    bytes: int
    harm: float


class Budget:
    """A float model with the options of `quantize`, and the sizes that it can be brought to.

    Sizes are those of models with short tensor names, which can be a tenth of a small file.
    """

    def __init__(self, float_graph: Graph, options: Mapping[str, Any], trial: Trial) -> None:
        self._float_graph, self._options, self._trial = float_graph, options, trial
        self._conversions: dict[frozenset[str], Conversion] = {}

    def conversion(self, narrow_layers: Iterable[str] = ()) -> Conversion:
        """Quantize the model, with 4-bit weights in these layers."""
        if (key := frozenset(narrow_layers)) not in self._conversions:
            self._conversions[key] = self._convert(key)
        return self._conversions[key]

    def size(self, narrow_layers: Iterable[str] = ()) -> int:
        """Return the size of the saved file, with 4-bit weights in these layers."""
        return len(saved_bytes(self.conversion(narrow_layers).short_named))

    @cached_property
    def savings(self) -> list[Saving]:
        """The layers that the target takes with 4-bit weights, the least harm per byte first."""
        wide = self.conversion().short_named
        # A layer's own choice of bits, in `overrides`, is not the budget's to change.
        fixed = {name for name, own in self._options["overrides"].items() if "weight_bits" in own}
        layers = [n for n in wide.order if _weight_bits(wide, n) == 8 and n.name not in fixed]
        # Each layer is judged by itself, so none may be fitted to the errors of the others.
        unfitted = {"weight_rounding": "nearest", "bias_correction": False}
        narrow = self._convert([layer.name for layer in layers], **unfitted).short_named
        layers = [layer for layer in layers if _weight_bits(narrow, narrow.node(layer.name)) == 4]
        error, savings = error_share(self._trial.sqnr(wide)), []
        with progress("Measuring each layer's harm", len(layers), " layers") as advance:
            for layer in layers:
                changed = _with_constants_of(narrow, wide, layer)
                harm = max(error_share(self._trial.sqnr(changed)) - error, 0)
                weights = inputs_by_role(layer, wide.tensors).weights[0]
                savings.append(Saving(layer.name, np.size(np.asarray(weights.data)) // 2, harm))
                advance(1)
        worthwhile = (saving for saving in savings if saving.bytes)
        return sorted(worthwhile, key=lambda saving: saving.harm / saving.bytes)

    def choice_for(self, max_bytes: int) -> tuple[list[str], Graph]:
        """Return the layers that get 4 bits, and the model, with its own names if they fit."""
        narrow_layers = self._layers_for(max_bytes)
        conversion = self.conversion(narrow_layers)
        names_fit = len(saved_bytes(conversion.graph)) <= max_bytes
        return narrow_layers, conversion.graph if names_fit else conversion.short_named

    def _layers_for(self, max_bytes: int) -> list[str]:
        excess = self.size() - max_bytes
        if excess <= 0:
            return []
        while True:
            chosen = cheapest_layers(self.savings, excess)
            if (size := self.size(chosen)) <= max_bytes:
                return chosen
            if len(chosen) == len(self.savings):
                raise Error(
                    f"No choice of bits fits {self._float_graph.name} into {max_bytes:,} bytes. "
                    f"The least is {size:,}, with 4-bit weights in every layer that can have them "
                    f"({len(chosen)}). Ask for that much, or start from a smaller model."
                )
            # Padding in the file has eaten some of the savings.
            excess = sum(saving.bytes for saving in self.savings if saving.layer in chosen) + 1

    def _convert(self, narrow_layers: Collection[str], **changes: Any) -> Conversion:
        narrow = {name: {"weight_bits": 4} for name in narrow_layers}
        return Conversion.of(self._float_graph, {**self._options, **changes}, narrow)


def whole_bytes(max_bytes: Any) -> int:
    """Return a budget such as 62e3 as a whole number. Raise if it is no number of bytes."""
    is_number = isinstance(max_bytes, Real) and not isinstance(max_bytes, bool)
    if not (is_number and 0 < max_bytes < np.inf):
        raise Error(f"max_bytes must be a number of bytes, such as 62_000, not {max_bytes!r}.")
    return int(max_bytes)


def cheapest_layers(savings: list[Saving], needed: int) -> list[str]:
    """Take savings in order until there are enough bytes, and then give back those not needed."""
    chosen, saved = [], 0
    for saving in savings:
        if saved < needed:
            chosen.append(saving)
            saved += saving.bytes
    for saving in sorted(chosen, key=lambda saving: -saving.harm):
        if saved - saving.bytes >= needed:
            chosen.remove(saving)
            saved -= saving.bytes
    return [saving.layer for saving in chosen]


def _weight_bits(graph: Graph, node: Node) -> int | None:
    """Return the bits in which a layer's weights are stored, or None if it has no such codes."""
    weights = inputs_by_role(node, graph.tensors).weights
    if len(weights) != 1 or weights[0].data is None or not weights[0].is_quantized:
        return None
    return weights[0].bits or 8 * weights[0].data.itemsize


def _with_constants_of(source: Graph, graph: Graph, layer: Node) -> Graph:
    """Return `graph` with one layer's weights and bias taken from another quantization of it."""
    _, *theirs = inputs_by_role(source.node(layer.name), source.tensors)
    _, *ours = inputs_by_role(layer, graph.tensors)
    tensors, absent = dict(graph.tensors), set[str]()
    for own, other in zip(ours, theirs, strict=True):
        tensors |= {a.name: replace(b, name=a.name) for a, b in zip(own, other, strict=False)}
        absent |= {tensor.name for tensor in own[len(other) :]}  # a bias that fitting has added
    bare = replace(layer, inputs=tuple("" if name in absent else name for name in layer.inputs))
    nodes = tuple(bare if node is layer else node for node in graph.nodes)
    return replace(graph, nodes=nodes, tensors=tensors)
