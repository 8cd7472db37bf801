"""Lining up a twin that holds its images in another layout, as one in another file format does.

Only some ops state their layout, and a flatten hides it. So each layer of both models is run on
one probe, and the twin's values are put in the order in which they fit the model's best.
"""

from collections.abc import Mapping

import numpy as np

from qlab.analysis.compare.layer_runner import Part, Stacks
from qlab.analysis.compare.layers import Layer, Layers, holds_reals, size_of
from qlab.graph import Shape, Tensor
from qlab.quant import representable_range
from qlab.support.frozen import Array

Orders = Mapping[str, Array]
"""For tensors of the twin: an array in the model's shape, of places among the twin's values."""


def as_fed(name: str) -> str:
    """Give a second name to an input of the twin. Its layer may pass it on in another order."""
    return f"{name}\0as fed"


class AlignedPart:
    """A layer of the twin that takes and gives its values in the model's order."""

    def __init__(self, twin: Layers, layer: Layer, orders: Orders) -> None:
        self._part = Part(twin.cut_out(layer))
        self.inputs = [name if layer.main else as_fed(name) for name in self._part.inputs]
        self._order = orders.get(layer.output.name)
        self._backs = [np.argsort(orders[n].ravel()) if n in orders else None for n in self.inputs]

    def __call__(self, reals: Stacks) -> Array:
        """Run on the inputs' values, which may lie among others."""
        stacks = map(_reordered, (reals[name] for name in self.inputs), self._backs)
        return _reordered(
            self._part(dict(zip(self._part.inputs, stacks, strict=True))), self._order
        )


def _reordered(stack: Array, order: Array | None) -> Array:
    return stack if order is None else stack.reshape(len(stack), -1)[:, order]


def differ_in_layout(twin: Layers, model: Layers) -> bool:
    """Tell whether one model has an image layout that the other lacks."""
    theirs, ours = (
        {node.attrs["layout"] for node in each.graph.nodes if "layout" in node.attrs}
        for each in (twin, model)
    )
    return bool(theirs and ours and theirs != ours)


def align(twin: Layers, model: Layers, names: Mapping[str, str]) -> Orders:
    """Find the order of the twin's inputs and of its layers' outputs. `names` matches those."""
    orders: dict[str, Array] = {}
    probes: dict[str, Array] = {}  # by the twin's names, in the model's order
    for name, layer in model.by_output.items():
        theirs = twin.by_output[names[name]]
        own = Part(model.cut_out(layer))
        if layer.main is None:
            fed = as_fed(theirs.chain[0].name)
            orders[fed] = _order_by_shape(theirs.chain[0], layer.chain[0])
            probes[fed] = _probe(layer)
            wanted = own({layer.chain[0].name: probes[fed]})
        else:
            wanted = own({source: probes[names[source]] for source in own.inputs})
        found = AlignedPart(twin, theirs, orders)(probes)
        turns = _turns(theirs.chain[0], theirs.output, layer.chain[0], layer.output)
        tries = [turn.reshape(wanted.shape[1:]) for turn in turns]
        errors = [np.square(_reordered(found, order) - wanted).sum() for order in tries]
        best = orders[names[name]] = tries[int(np.argmin(np.nan_to_num(errors)))]
        probes[names[name]] = _reordered(found, best)
    return orders


def _shape(tensor: Tensor) -> Shape:
    return tuple(size or 1 for size in tensor.shape or ())


def _turns(*images: Tensor) -> list[Array]:
    """Give the places as they are, and with each image's channels moved to the other end."""
    places = np.arange(size_of(images[0]))
    grids = [places.reshape(_shape(image)) for image in images if len(_shape(image)) > 2]
    return [places, *(np.moveaxis(grid, *move) for grid in grids for move in ((1, -1), (-1, 1)))]


def _order_by_shape(theirs: Tensor, ours: Tensor) -> Array:
    places, *turned = _turns(theirs)
    fitting = [turn for turn in turned if turn.shape == _shape(ours) != _shape(theirs)]
    return fitting[0] if fitting else places.reshape(_shape(ours))


def _probe(layer: Layer) -> Array:
    """Give one sample for an input, with values that its codes can hold."""
    low, high = -1.0, 1.0
    if (output := layer.output).quant and output.is_quantized:
        low, high = representable_range(output.quant, output.type_name)
    elif not holds_reals(output):
        low = high = 0.0  # the one index that is sure to exist
    values = np.random.default_rng(0).uniform(low, high, (1, *_shape(layer.chain[0])))
    return values.astype(np.float32)
