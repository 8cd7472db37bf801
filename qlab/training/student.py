"""The quantized model as something that learns: its loss, and the gradients of that loss."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from qlab.data.model_files import saved_size
from qlab.graph import Graph
from qlab.registry import current_registry
from qlab.support.errors import Error
from qlab.training.backward import backward
from qlab.training.biases import layers_with_a_bias
from qlab.training.float_nodes import nodes_between
from qlab.training.forward import Forward
from qlab.training.losses import loss_for
from qlab.training.parameters import Parameters, State, weights_of
from qlab.training.samples import Sample, stacked

_MOST_VALUES_AT_ONCE = 1 << 23  # in all tensors of the samples that go back together
_MOST_SAMPLES_MEASURED = 32


class Student:
    """A quantized `graph` that is to learn from the labels of its samples, or else from `teacher`.

    The nodes named in `pinned` keep the scales of their outputs.
    """

    def __init__(
        self,
        teacher: Graph,
        graph: Graph,
        samples: Sequence[Sample],
        pinned: Collection[str],
        max_bytes: int | None,
    ) -> None:
        self._max_bytes, self._objections = max_bytes, _objections(graph)
        self._loss = loss_for(teacher, graph, samples)
        layers = layers_with_a_bias(graph)
        learned = [*weights_of(graph), *(inputs.bias[0].name for inputs, _ in layers.values())]
        self._nodes = nodes_between(graph, learned, self._loss.ends)
        if not self._nodes:
            raise Error(
                f"No quantized weights of {teacher.name} act on a real-valued output, so it has "
                "nothing to learn. Use qlab.quantize, or leave fewer layers in float."
            )
        run = Forward(graph, self._loss.ends, keep_all=True)
        size = sum(
            x.size
            for name, x in run(next(stacked(samples, 1)).inputs).items()
            if graph.producer(name)
        )
        self._at_once = max(_MOST_VALUES_AT_ONCE // size, 1)
        typical = run(next(stacked(samples, min(self._at_once, _MOST_SAMPLES_MEASURED))).inputs)
        self.parameters = Parameters(graph, teacher, self._nodes, typical, pinned)

    def loss(self, graph: Graph, samples: Sequence[Sample]) -> float:
        """Return a model's mean loss on some samples."""
        run = Forward(graph, self._loss.ends)
        with np.errstate(all="ignore"):
            losses = [self._loss(x, run(x.inputs))[0] for x in stacked(samples, self._at_once)]
        return sum(losses) / len(samples)

    def gradients(self, state: State, graph: Graph, batch: Sequence[Sample]) -> State:
        """Return the gradient of the loss on a batch by a state, which rounds to `graph`."""
        run, total = Forward(graph, self._loss.ends, keep_all=True), State()
        with np.errstate(all="ignore"):  # the loop looks for values that are not finite
            for stack in stacked(batch, self._at_once):
                values = run(stack.inputs)
                found = backward(self._nodes, graph.tensors, values, self._loss(stack, values)[1])
                for key, gradient in self.parameters.gradients(state, graph, *found).items():
                    total[key] = total.get(key, 0) + gradient / len(batch)
        return total

    def is_allowed(self, graph: Graph) -> bool:
        """Tell whether a model keeps `quantize`'s promises: its runtime takes it, and it fits."""
        fits = self._max_bytes is None or saved_size(graph) <= self._max_bytes
        return fits and _objections(graph) <= self._objections


def _objections(graph: Graph) -> Counter[str]:
    """Count what the model's runtime has against each node. That can turn on the scales."""
    runtime = current_registry().arithmetics[graph.arithmetic]
    return Counter(n.name for n in graph.order for _ in runtime.objections(n, graph.tensors))
