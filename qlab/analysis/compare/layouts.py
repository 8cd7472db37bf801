"""Comparing models that hold their images in different layouts, such as NCHW and NHWC.

Only some ops state their layout, and a flatten hides it. So each layer of both models is run on one
random sample, and the float model's values are put in the order that fits the quantized model's
best.
"""

from collections.abc import Mapping

import numpy as np

from qlab.analysis.compare.layer_runner import LayerRunner, Stacks
from qlab.analysis.compare.layers import Layer, Layers, holds_reals, size_of
from qlab.analysis.compare.tape import Tape
from qlab.graph import Shape, Tensor
from qlab.quant import representable_range
from qlab.support.frozen import Array

Permutations = Mapping[str, Array]
"""For tensors of the float model: `values.ravel()[order]` is in the quantized model's layout."""
Factors = Mapping[str, Array]
"""For tensors of the float model: `values * factors` is what a smoothed model should hold."""


def fed_name(name: str) -> str:
    """Give the key for a float model's input as it is fed, before its own layer reorders it."""
    return f"{name}\0as fed"


class ReorderingRunner:
    """Runs a layer of the float model on values in the quantized model's layout and units."""

    def __init__(
        self,
        float_model: Layers,
        layer: Layer,
        permutations: Permutations,
        factors: Factors | None = None,
    ) -> None:
        self._factors, self.output = factors or {}, layer.output.name
        self._runner = LayerRunner(float_model.cut_out(layer))
        self.inputs = [name if layer.main else fed_name(name) for name in self._runner.inputs]
        self._output_order = permutations.get(layer.output.name)
        self._input_orders = [
            np.argsort(permutations[n].ravel()) if n in permutations else None for n in self.inputs
        ]

    def __call__(self, reals: Stacks, tape: Tape | None = None) -> Array:
        """Reorder the inputs for the float layer, run it, and reorder its output back."""
        given = (
            reals[name] / self._factors[name] if name in self._factors else reals[name]
            for name in self.inputs
        )
        stacks = map(reordered, given, self._input_orders)
        output = self._runner(dict(zip(self._runner.inputs, stacks, strict=True)), tape)
        if self.output in self._factors:
            output = output * self._factors[self.output]
        return reordered(output, self._output_order)

    def backward(self, reals: Stacks, dy: Array) -> dict[str, Array]:
        """Take gradients of the output back to the inputs. Each is (probe, sample, value)."""
        self(reals, tape := Tape(self._runner.graph))
        dy = _put_back(dy, self._output_order)
        found = tape.backward({self.output: _by_channel(dy, self._factors.get(self.output))})
        return {
            name: _by_channel(_put_back(found[name], order), self._factors.get(name), power=-1)
            for name, order in zip(self.inputs, self._input_orders, strict=True)
            if name in found
        }


def _put_back(gradients: Array, order: Array | None) -> Array:
    """Undo a permutation of the values."""
    return gradients if order is None else gradients[..., np.argsort(order.ravel())]


def _by_channel(gradients: Array, factors: Array | None, power: int = 1) -> Array:
    """Multiply flat samples by a power of their channels' factors."""
    if factors is None:
        return gradients
    return np.reshape(gradients.reshape(-1, factors.size) * factors**power, gradients.shape)


def reordered(stack: Array, order: Array | None) -> Array:
    """Permute each sample of a stack. With no order, give the stack as it is."""
    return stack if order is None else stack.reshape(len(stack), -1)[:, order]


def differ_in_layout(float_model: Layers, model: Layers) -> bool:
    """Tell whether one model has an image layout that the other lacks."""
    in_float, in_quantized = (
        {node.attrs["layout"] for node in each.graph.nodes if "layout" in node.attrs}
        for each in (float_model, model)
    )
    return bool(in_float and in_quantized and in_float != in_quantized)


def align(float_model: Layers, model: Layers, names: Mapping[str, str]) -> Permutations:
    """Find the permutation for each input and each layer output of the float model.

    `names` maps the quantized model's layer outputs to the float model's.
    """
    permutations: dict[str, Array] = {}
    samples: dict[str, Array] = {}  # by the float model's names, in the other's layout
    for name, layer in model.by_output.items():
        float_layer = float_model.by_output[names[name]]
        runner = LayerRunner(model.cut_out(layer))
        if layer.main is None:
            fed = fed_name(float_layer.chain[0].name)
            permutations[fed] = _order_by_shape(float_layer.chain[0], layer.chain[0])
            samples[fed] = _random_sample(layer)
            wanted = runner({layer.chain[0].name: samples[fed]})
        else:
            wanted = runner({source: samples[names[source]] for source in runner.inputs})
        found = ReorderingRunner(float_model, float_layer, permutations)(samples)
        candidates = _candidate_orders(
            float_layer.chain[0], float_layer.output, layer.chain[0], layer.output
        )
        tries = [order.reshape(wanted.shape[1:]) for order in candidates]
        errors = [np.square(reordered(found, order) - wanted).sum() for order in tries]
        best = permutations[names[name]] = tries[int(np.argmin(np.nan_to_num(errors)))]
        samples[names[name]] = reordered(found, best)
    return permutations


def _shape(tensor: Tensor) -> Shape:
    return tuple(size or 1 for size in tensor.shape or ())


def _candidate_orders(*images: Tensor) -> list[Array]:
    """Give the permutations to try: none at all, and each image's channels at the other end."""
    positions = np.arange(size_of(images[0]))
    grids = [positions.reshape(_shape(image)) for image in images if len(_shape(image)) > 2]
    return [positions, *(np.moveaxis(grid, *move) for grid in grids for move in ((1, -1), (-1, 1)))]


def _order_by_shape(float_input: Tensor, model_input: Tensor) -> Array:
    """Give the permutation that turns one input's shape into the other's."""
    positions, *moved = _candidate_orders(float_input)
    wanted = _shape(model_input)
    fitting = [order for order in moved if order.shape == wanted != _shape(float_input)]
    return fitting[0] if fitting else positions.reshape(wanted)


def _random_sample(layer: Layer) -> Array:
    """Give one random sample for an input, with values that its codes can hold."""
    low, high = -1.0, 1.0
    if (output := layer.output).quant and output.is_quantized:
        low, high = representable_range(output.quant, output.type_name)
    elif not holds_reals(output):
        low = high = 0.0  # the one index that is sure to exist
    values = np.random.default_rng(0).uniform(low, high, (1, *_shape(layer.chain[0])))
    return values.astype(np.float32)
