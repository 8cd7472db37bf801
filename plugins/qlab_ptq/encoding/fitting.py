"""Round one layer's weights to a format, with the help of the inputs that it gets."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qlab import Array, Encoded, QuantParams, Tensor, encode
from qlab.quant import Scales, parse_type, quantize
from qlab_ptq.encoding.choices import Choice
from qlab_ptq.gptq import Nearest, feedback_for, polished, round_with_feedback
from qlab_ptq.layer_sums import LayerSums, Values
from qlab_ptq.least_squares import Moments, input_slices, moments_of

# Of a typical input's power. That is the median, since a language model has a few inputs that are
# thousands of times the rest, and their mean would drown all others.
_DAMPING = 0.05


@dataclass(frozen=True)
class Inputs:
    """What a layer gets in the float model, and in the model whose earlier layers are rounded."""

    sums: LayerSums
    float_values: Values
    rounded_values: Values
    batches: int
    _latest: dict[int, Moments] = field(default_factory=dict)

    @cached_property
    def powers(self) -> Array:
        """Each input's sum of squares in the rounded model, as (group, input)."""
        batches = self.sums.input_rows(self.rounded_values, self.batches)
        sums = np.array([np.einsum("gpi,gpi->gi", x, x) for x in batches], np.float64)
        return np.asarray(sums.sum(axis=0))

    def moments(self, columns: slice) -> Moments:
        """Return X'X and X'D for some inputs X of the rounded model. D is how far they are off."""
        if columns.start not in self._latest:
            both = (self.float_values, self.rounded_values)
            exact, found = (self.sums.input_rows(values, self.batches) for values in both)
            pairs = ((a[..., columns], x[..., columns]) for a, x in zip(exact, found, strict=True))
            self._latest.clear()
            self._latest[columns.start] = moments_of((x, a - x) for a, x in pairs)
        return self._latest[columns.start]

    def also_serve(self, sums: LayerSums) -> bool:
        """Tell whether another layer has the same inputs, as attention's query and key do."""
        both_dense = self.sums.node.op == sums.node.op == "fully_connected"
        lengths = {
            each.as_matrix(np.asarray(each.weights.data)).shape[1] for each in (self.sums, sums)
        }
        return both_dense and self.sums.data_name == sums.data_name and len(lengths) == 1


def unfitted_codes(choice: Choice) -> Tensor:
    """Return the weights as `qlab.encode` gives them. Unless "nearest", scales are searched."""
    importance = None if choice.rounding == "nearest" else np.ones(1)
    encoded = _encoded(choice, np.asarray(choice.weights.data), importance)
    return _as_tensor(choice, encoded.codes, encoded.params)


def weighted_codes(choice: Choice, sums: LayerSums, inputs: Inputs) -> Tensor:
    """Search each block's scale, and count a weight's error by the power of its input."""
    importance = _importance(sums, inputs.powers)
    encoded = _encoded(choice, np.asarray(choice.weights.data), importance)
    return _as_tensor(choice, encoded.codes, encoded.params)


def gptq_codes(choice: Choice, sums: LayerSums, inputs: Inputs) -> Tensor:
    """Search the scales as `weighted_codes` does, and then round with error feedback.

    The target is the float model's sums, so the layer also makes up for the errors before it.
    """
    weights, params = _grouped(sums, np.asarray(choice.weights.data)).copy(), None
    for columns in (slices := input_slices(weights.shape[2])):
        moments, wanted = inputs.moments(columns), weights[..., columns]
        gram = moments.damped(_damping(moments.powers))
        # The inputs are off by D, so the sums are off by D w.
        off = moments._replace(cross=moments.cross.astype(np.float32) @ wanted.swapaxes(1, 2))
        wanted += off.correction(gram)
        if params is None:
            # X'X has the powers on its diagonal, but only for the inputs of its own slice.
            importance = _importance(sums, moments.powers if len(slices) == 1 else inputs.powers)
            params = _encoded(choice, _stored(sums, weights), importance).params
        nearest = _on_grid(choice, params, sums, columns)
        rounded, _ = round_with_feedback(wanted, feedback_for(gram), nearest)
        weights[..., columns] = polished(rounded, wanted, gram, nearest, rounds=1)
    assert params is not None
    codes = quantize(_stored(sums, weights), params, choice.format.grid.type_name)
    return _as_tensor(choice, codes, params)


def _on_grid(choice: Choice, params: QuantParams, sums: LayerSums, columns: slice) -> Nearest:
    """Return the rounding to the format's grid, in which each weight has its block's scale."""
    shape, grid = np.shape(np.asarray(choice.weights.data)), choice.format.grid

    def by_input(entries: Array | None) -> Array | None:
        if entries is None:
            return None
        matrix = sums.as_matrix(np.broadcast_to(params.spread(entries, shape), shape))
        return np.ascontiguousarray(matrix.T[columns], np.float32)

    zero_points = params.zero_points() if np.any(params.zero_point) else None
    table = [by_input(each) for each in (params.scales(), zero_points, params.offset)]

    def nearest(weights: Array, column: int) -> Array:
        scales = Scales._make(None if each is None else each[column] for each in table)
        levels = grid.nearest(scales.steps(weights.reshape(-1, 1)))
        return scales.real(levels).reshape(weights.shape)

    return nearest


def _damping(powers: Array) -> Array:
    """Return each group's damping, from the powers of those inputs that are not always 0."""
    return np.array([_DAMPING * np.median(p[p > 0]) if p.any() else 1 for p in powers])


def _grouped(sums: LayerSums, stored: Array) -> Array:
    matrix = sums.as_matrix(stored)
    return matrix.reshape(sums.groups, -1, matrix.shape[1])


def _stored(sums: LayerSums, grouped: Array) -> Array:
    return sums.as_stored(grouped.reshape(-1, grouped.shape[2]))


def _importance(sums: LayerSums, powers: Array) -> Array:
    """Return for each stored weight the damped power of its input, as a share of the largest."""
    powers = powers + _damping(powers)[:, np.newaxis]
    channels = np.shape(np.asarray(sums.weights.data))[sums.axis]
    relative = (powers / powers.max(axis=1, keepdims=True)).astype(np.float32)
    return sums.as_stored(np.repeat(relative, channels // sums.groups, axis=0))


def _encoded(choice: Choice, values: Array, importance: Array | None) -> Encoded:
    return encode(values, choice.format, importance=importance, along=choice.along, pad=True)


def _as_tensor(choice: Choice, codes: Array, params: QuantParams) -> Tensor:
    _, bits = parse_type(choice.format.grid.type_name)
    return Tensor(choice.weights.name, quant=params, data=codes, bits=bits)
