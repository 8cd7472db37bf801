"""Cutting a graph into layers, in a way that comes out the same before and after quantizing.

A converter fuses activations and batch norms, and adds conversions. So a layer is one *main* node,
with the nodes after it that a converter may add or take away.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

from qlab.analysis.compare.dynamic_layers import dynamic_layers
from qlab.analysis.fixed_sizes import with_fixed_sizes
from qlab.graph import Graph, Node, Shape, Tensor
from qlab.records.ops import OpDef, broadcast_shape
from qlab.registry import current_registry
from qlab.runtime import computable_tensors, constant_tensors, inputs_by_role


@dataclass(frozen=True)
class Layer:
    """One layer: a `main` node and the nodes that follow it. For a graph's input, `main` is None.

    `chain` has the main node's output, or the graph's input, and then the output of each node that
    follows. For conv2d, batch norm, relu it has three tensors.
    """

    main: Node | None
    chain: tuple[Tensor, ...]
    weights: Tensor | None = None
    quantizer: Node | None = None  # of its input, if that is quantized dynamically

    @property
    def output(self) -> Tensor:
        """The last tensor of the chain, which other layers read."""
        return self.chain[-1]

    @property
    def name(self) -> str | None:
        """The main node's name."""
        return self.main.name if self.main else None


def holds_reals(tensor: Tensor) -> bool:
    """Tell whether a tensor holds floats or codes, and not indexes, sizes or booleans."""
    return tensor.is_quantized or (tensor.dtype is not None and tensor.dtype.kind == "f")


def size_of(tensor: Tensor) -> int:
    """Give the number of values, with 1 for an unknown size."""
    return math.prod(size or 1 for size in tensor.shape or ())


class Layers:
    """A graph cut into layers. `by_output` has them by their output's name, in running order.

    `shapes` has one sample's shape for each input that leaves its sizes open.

    SmoothQuant may put a product with a constant in front of dense layers, which the float model
    lacks. With `joins_scalings`, such a product is part of the layers behind it. The default is
    whether the graph has one on floats, or has one and a normalization.
    """

    def __init__(
        self, graph: Graph, shapes: Mapping[str, Shape], joins_scalings: bool | None = None
    ) -> None:
        # With all sizes filled in, a reshape is seen to keep the number of values.
        self.graph = graph = with_fixed_sizes(graph, shapes)
        self._ops = current_registry().ops
        self.constants = constant_tensors(graph)
        self._positions = {node.name: position for position, node in enumerate(graph.order)}
        self._computable = set(computable_tensors(graph))
        self._dynamic = dynamic_layers(graph, self.constants)
        self._inner = {name for layer in self._dynamic.values() for name in layer.inner}
        # What has another size for each sample is compared only as a part of the layer behind it.
        self._inner |= {n for n in self._computable if None in (graph.tensors[n].shape or ())}
        scalings = [node for node in graph.nodes if self._scales_for_dense_layers(node)]
        if joins_scalings is None:
            has_norm = any(node.op in ("layer_norm", "rms_norm") for node in graph.nodes)
            on_floats = (not graph.tensors[node.outputs[0]].is_quantized for node in scalings)
            joins_scalings = bool(scalings) and (has_norm or any(on_floats))
        self.joins_scalings = joins_scalings
        self._scalings = {node.name for node in scalings if joins_scalings}

        layers = [self._layer_from(None, name) for name in graph.inputs]
        taken = {tensor.name for layer in layers for tensor in layer.chain}
        for node in graph.order:
            for name in self._activations_among(node.outputs):
                if name in self._computable and name not in taken and not self._is_never_main(node):
                    layers.append(self._layer_from(node, name))
                    taken.update(tensor.name for tensor in layers[-1].chain)
        self.by_output: Mapping[str, Layer] = {layer.output.name: layer for layer in layers}

    def sources(self, layer: Layer) -> list[str]:
        """Give the outputs of the layers whose real values this one reads."""
        reader = layer.quantizer or layer.main
        names = self._activations_among(reader.present_inputs) if reader else ()
        return list(dict.fromkeys(filter(None, map(self._source_layer, names))))

    def scaling_of(self, layer: Layer) -> Tensor | None:
        """Give the constant by which a dense layer's input is multiplied within the layer."""
        nodes = (node for node in self.cut_out(layer).nodes if node.name in self._scalings)
        inside = (node for node in nodes if node.outputs[0] not in (t.name for t in layer.chain))
        names = (name for node in inside for name in node.inputs if name in self.constants)
        return next(map(self.graph.tensors.__getitem__, names), None)

    def output_names(self) -> list[str]:
        """Give the names of the layer outputs that count as the model's outputs.

        Where an output cannot be computed, as behind an opaque node, the last layers that can be
        computed count in its place.
        """
        read = {name for layer in self.by_output.values() for name in self.sources(layer)}
        ends = []
        for name in self.graph.outputs:
            origin = self._source_layer(name) if name in self._computable else None
            ends += [origin] if origin else [n for n in self.by_output if n not in read]
        return list(dict.fromkeys(ends))

    def has_nothing_to_fold(self, layer: Layer) -> bool:
        """Tell whether a layer lacks nodes, such as a batch norm, that fold into its weights."""
        writers = [self.graph.producer(tensor.name) for tensor in layer.chain[1:]]
        return all(self._joins_previous_layer(writer) for writer in writers if writer)

    def weight_layout(self, layer: Layer) -> Hashable:
        """Give the shape of a layer's weights and their axis of channels, if its op names them."""
        main = layer.main
        if not (main and layer.weights and self._ops[main.op].positions(main, "weights")):
            return None
        return layer.weights.shape, self._ops[main.op].channel_axis(main)

    def cut_out(self, layer: Layer) -> Graph:
        """Give a layer as a graph, whose inputs are other layers' outputs or the model's inputs."""
        nodes: dict[str, Node] = {}
        tensors = {}
        inputs = []
        pending = [layer.output.name]
        while pending:
            if (name := pending.pop()) in tensors:
                continue
            tensors[name] = self.graph.tensors[name]
            producer = self.graph.producer(name)
            if producer and (name == layer.output.name or name not in self.by_output):
                nodes[producer.name] = producer
                pending += producer.present_inputs
            elif name not in self.constants:
                inputs.append(name)
        tensors |= {n: self.graph.tensors[n] for node in nodes.values() for n in node.outputs}
        ordered = tuple(sorted(nodes.values(), key=lambda node: self._positions[node.name]))
        outputs = (layer.output.name,)
        return replace(
            self.graph, nodes=ordered, tensors=tensors, inputs=tuple(inputs), outputs=outputs
        )

    def _activations_among(self, names: Iterable[str]) -> list[str]:
        """Pick the tensors of real values that depend on the model's inputs, each once."""
        computed = [name for name in dict.fromkeys(names) if name not in self.constants]
        return [n for n in computed if n not in self._inner and holds_reals(self.graph.tensors[n])]

    def _source_layer(self, name: str) -> str | None:
        """Go back through conversions and reshapes to a layer's output. Give its name, or None."""
        while name not in self.by_output:
            producer = self.graph.producer(name)
            if not (producer and self._is_never_main(producer)):
                return None
            (name,) = self._activations_among(producer.present_inputs)
        return name

    def _layer_from(self, main: Node | None, name: str) -> Layer:
        """Give the layer whose chain starts at the tensor `name`, with all nodes that join it."""
        graph = self.graph
        chain = [graph.tensors[name]]
        dynamic = self._dynamic.get(name)
        main = dynamic.main if dynamic else main
        weights = self._weights(main) if main else None
        while len(readers := graph.readers(chain[-1].name)) == 1:
            (reader,) = readers
            follows = self._joins_previous_layer(reader) or (weights and self._could_fold(reader))
            if chain[-1].name in graph.outputs or not follows:
                break
            chain.append(graph.tensors[reader.outputs[0]])
        # Others get the same values from the codes as from a conversion that ends the chain.
        while len(chain) > 1 and not chain[-1].is_quantized and chain[-2].is_quantized:
            writer = graph.producer(chain[-1].name)
            if not (writer and self._ops[writer.op].converts):
                break
            chain.pop()
        return Layer(main, tuple(chain), weights, dynamic.quantizer if dynamic else None)

    def _weights(self, node: Node) -> Tensor | None:
        """Give a node's constant weights.

        A plain matrix product has none by its definition, but a converter makes it a dense layer.
        So a constant matrix counts too, in an op that does not work value by value.
        """
        op = self._ops[node.op]
        data, weights, _ = inputs_by_role(node, self.graph.tensors)
        candidates = weights[:1]
        if not (weights or op.keeps_quantization or op.shapes is broadcast_shape):
            candidates = [tensor for tensor in data[1:] if len(tensor.shape or ()) == 2]
        return next((tensor for tensor in candidates if tensor.name in self.constants), None)

    def _one_to_one_op(self, node: Node) -> OpDef | None:
        """Give a node's op if it reads one activation and writes one of equal size, else None."""
        inputs, outputs = (
            self._activations_among(node.present_inputs),
            self._activations_among(node.outputs),
        )
        if len(inputs) == len(outputs) == len(node.outputs) == 1 and outputs[0] in self._computable:
            sizes = {size_of(self.graph.tensors[name]) for name in (*inputs, *outputs)}
            return self._ops[node.op] if len(sizes) == 1 else None
        return None

    def _is_never_main(self, node: Node) -> bool:
        return node.name in self._scalings or self._joins_previous_layer(node)

    def _scales_for_dense_layers(self, node: Node) -> bool:
        """Tell whether a node multiplies by a vector, and only dense layers use the result."""
        vectors = [self.graph.tensors[name] for name in node.inputs if name in self.constants]
        if node.op != "mul" or len(vectors) != 1 or len(vectors[0].shape or ()) != 1:
            return False
        names = [node.outputs[0]]
        for name in names:
            for reader in self.graph.readers(name):
                if reader.op in self._ops and self._ops[reader.op].converts:
                    names += reader.outputs
                elif reader.op != "fully_connected":
                    return False
        return self._one_to_one_op(node) is not None and not set(names) & set(self.graph.outputs)

    def _joins_previous_layer(self, node: Node) -> bool:
        """Tell whether a node converts, clamps or rearranges, and so is never a main node."""
        op = self._one_to_one_op(node)
        moves = op and op.keeps_quantization and not op.rounds
        return bool(op and (op.converts or op.activation or moves))

    def _could_fold(self, node: Node) -> bool:
        """Tell whether a node applies constants value by value, as a bias or a batch norm does."""
        op = self._one_to_one_op(node)
        has_constants = any(name in self.constants for name in node.present_inputs)
        return bool(
            op and has_constants and not (op.positions(node, "weights") or self._weights(node))
        )
