"""Find a GELU that an exporter has spelt out, by what it computes and not by its form."""

from collections.abc import Collection

import numpy as np

from qlab import (
    Array,
    Builder,
    Check,
    Decision,
    Graph,
    GraphView,
    Node,
    PatchBuilder,
    Tensor,
    rule,
    run,
)
from qlab_passes.shared.lookups import is_float
from qlab_passes.transformers import examples
from qlab_passes.transformers.patterns import (
    keeps_rank,
    read_by,
    runtime_has,
    scalar,
    split_scalar,
    with_skipped,
)

_CURVES = ("erf", "tanh")
_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "pow", "square")
_MOST_NODES = 12  # the longest usual spelling has 9
_PROBES = np.array([*np.linspace(-8, 8, 129), -1000, -30, 30, 1000], np.float32)
_TOLERANCE = 1e-5  # the two forms of GELU differ by 5e-4


@rule(
    "recognize-gelu",
    guarantee="equal-over-reals",
    ops=["mul", "div"],
    setup=with_skipped,
    example=examples.recognize_gelu,
)
def recognize_gelu(graph: GraphView, node: Node, *, skipped: Collection[str]) -> Decision | None:
    """Replace the nodes that compute a GELU by one `gelu`.

        x * (1 + erf(x / sqrt(2))) / 2                              becomes   gelu(x)
        x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2     becomes   gelu(x, approximate)

    Exporters order these steps in many ways. So the pass takes any arithmetic on one tensor around
    an erf or a tanh, runs it on some values, and compares. It declines if they differ from GELU's,
    or if the runtime has no such op.
    """
    found = (
        _function_of_one_tensor(graph, node) if is_float(graph.tensors[node.outputs[0]]) else None
    )
    if found is None or any(each.name in skipped for each in found[1]):
        return None
    x, nodes = found
    if not keeps_rank(graph, x, node):
        return None
    approximate = any(each.op == "tanh" for each in nodes)
    wanted, got = _gelu(_PROBES, approximate), _values_of(graph, nodes, x, node.outputs[0])
    difference = float(f"{np.max(np.abs(got - wanted) / np.maximum(np.abs(wanted), 1)):.1g}")
    agrees = Check("its largest difference from GELU", difference, "<=", _TOLERANCE)
    following = read_by(graph, node.outputs[0], "mul", "div")
    if not agrees.passed and following and split_scalar(graph, following):
        return None  # the factor of 1/2 is still to come

    b = PatchBuilder(graph)
    patch = b.replace(node, b.op("gelu", x, approximate=approximate))
    action = f"make one gelu of {len(nodes)} nodes"
    return Decision(node, action, (agrees, runtime_has(graph, patch, "gelu")), patch)


def _function_of_one_tensor(graph: GraphView, last: Node) -> tuple[str, list[Node]] | None:
    """Return the nearest tensor x from which `last` follows through a curve, and the nodes between.

    Only numbers may come in from the side, and x must also go around the curve.
    """
    candidates = _computed_inputs(graph, last)
    for x in candidates:
        nodes = _nodes_between(graph, x, last)
        if nodes and any(each.op in _CURVES for each in nodes):
            return (x, nodes) if sum(x in each.inputs for each in nodes) > 1 else None
        if (writer := _step_to(graph, x)) and len(candidates) < _MOST_NODES:
            candidates += [n for n in _computed_inputs(graph, writer) if n not in candidates]
    return None


def _nodes_between(graph: GraphView, x: str, last: Node) -> list[Node] | None:
    """Return the nodes from x to `last`, or None if those read any other computed tensor."""
    nodes = [last]
    for node in nodes:
        for name in _computed_inputs(graph, node):
            if name == x:
                continue
            if (writer := _step_to(graph, name)) is None or len(nodes) > _MOST_NODES:
                return None
            if writer not in nodes:
                nodes.append(writer)
    return nodes


def _step_to(graph: GraphView, name: str) -> Node | None:
    writer = graph.producer(name)
    return writer if writer and writer.op in (*_CURVES, *_ARITHMETIC) else None


def _computed_inputs(graph: GraphView, node: Node) -> list[str]:
    """Return the inputs that are not single numbers."""
    return [name for name in dict.fromkeys(node.inputs) if scalar(graph, name) is None]


def _values_of(graph: GraphView, nodes: list[Node], x: str, y: str) -> Array:
    """Run the nodes on the probes."""
    names = {name for node in nodes for name in (*node.inputs, *node.outputs)}
    tensors = {
        name: Tensor(name, graph.tensors[name].dtype, data=graph.tensors[name].data)
        for name in names
    }
    tensors[x] = Tensor(x, _PROBES.dtype, _PROBES.shape)
    return np.ravel(run(Graph(tuple(nodes), tensors, (x,), (y,)), _PROBES)[y])


def _gelu(values: Array, approximate: bool) -> Array:
    b = Builder()
    y = b.op("gelu", b.input("x", values.dtype, values.shape), approximate=approximate)
    return run(b.build(y), values)[y]
