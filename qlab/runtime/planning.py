"""Choosing a kernel for a node, and having it prepare a plan."""

import math
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from qlab.graph import Graph, Node, NodeRef, check_graph
from qlab.quant import parse_type
from qlab.records import (
    Arithmetic,
    Declined,
    Kernel,
    Method,
    OpDef,
    Operand,
    Plan,
    Rounding,
    Site,
    at_node,
)
from qlab.registry import current_registry
from qlab.runtime.float16 import needs_widening, prepare_widened
from qlab.runtime.fusing import fusing_caveat
from qlab.runtime.size_trials import example_operands
from qlab.support.errors import Error, check_choice, unknown
from qlab.support.limits import current_limits

_NUMPY = "numpy"  # every other back end falls back to it
_PLAIN = "plain"  # the NumPy kernels without their fast paths
_TOO_SLOW_TO_START = "it is not installed, or the job is too short to wait for it"
_RUN_UP_TO_IT = "To run only the nodes before it, ask for outputs=[tensor names]."


@dataclass(frozen=True)
class Choice:
    """The kernel that took a node, its plan, and why each kernel before it declined."""

    kernel: Kernel
    plan: Plan
    outputs: tuple[Operand, ...] = field(repr=False)
    declined: Mapping[str, str]
    caveat: str | None
    rounding: Rounding
    culprit: str  # the kernel and its plugin, as an error names them
    difference: str | None = None  # how the runtime differs, though its way with the node is known


class Planner:
    """Plans the nodes of one graph, with the plugins that are in force when it is made."""

    def __init__(
        self, graph: Graph, arithmetic: str | Arithmetic | None = None, backend: str = "auto"
    ) -> None:
        check_graph(graph)
        registry = current_registry()
        check_choice(
            "backend", backend, dict.fromkeys(["auto", _NUMPY, _PLAIN, *registry.backends])
        )
        self.graph = graph
        self.state: MutableMapping[str, Any] = {}
        self._ops, self._kernels = registry.ops, registry.kernels
        self._arithmetics, self._culprit = registry.arithmetics, registry.culprit
        self._is_built_in = registry.is_built_in
        self._arithmetic = graph.arithmetic if arithmetic is None else arithmetic
        self._backend = backend
        self.patience = 0.0  # the seconds that backend="auto" may wait for a kernel to start
        self.choices_made = 0  # by which others tell that a plan has changed

    @property
    def arithmetic(self) -> Arithmetic:
        """The arithmetic that the kernels take their rounding from."""
        if isinstance(self._arithmetic, Arithmetic):
            return self._arithmetic
        check_choice("arithmetic", self._arithmetic, self._arithmetics)
        return self._arithmetics[self._arithmetic]

    def is_stateful(self, node: Node) -> bool:
        """Tell whether a node is known to use the runner's state."""
        return node.op in self._ops and self._ops[node.op].stateful

    def knows(self, node: Node) -> bool:
        """Tell whether a node's op has a definition and a kernel."""
        return node.op in self._ops and bool(self._candidates(node.op))

    def definition(self, node: Node) -> OpDef:
        """Give the definition of a node's op. Raise unless it has one, and a kernel too."""
        if self.knows(node):
            return self._ops[node.op]
        missing = "a Kernel" if node.op in self._ops else "an OpDef and a Kernel"
        with at_node(node):
            if node.unsupported:
                raise Error(f"qlab cannot run it, because {node.unsupported}. {_RUN_UP_TO_IT}")
            raise unknown(
                "kernel for the op",
                node.op,
                (),
                f"Add {missing} for it with qlab.register, or install a plugin that has it. "
                + _RUN_UP_TO_IT,
            )

    def wait_for_faster_kernels(self, nodes: Iterable[Node]) -> float:
        """Give the seconds that the next faster kernel for these nodes would need to start."""
        ops = {node.op for node in nodes} if self._backend == "auto" else set()
        waits = [k.startup() for op in ops for k in self._kernels.get(op, ()) if k.startup]
        return min((wait for wait in waits if wait > self.patience), default=math.inf)

    def _candidates(self, op: str) -> list[Kernel]:
        kernels = self._kernels.get(op, ())
        if self._backend == "auto":
            return [k for k in kernels if k.startup is None or k.startup() <= self.patience]
        if self._backend == _PLAIN:
            kernels = tuple(kernel for kernel in kernels if not kernel.fast_path)
        backends = dict.fromkeys((self._backend, _NUMPY))
        return [kernel for backend in backends for kernel in kernels if kernel.backend == backend]

    def _passed_over(self, op: str) -> dict[str, str]:
        if self._backend != "auto":
            return {}
        slow = (k for k in self._kernels[op] if k.startup and k.startup() > self.patience)
        return dict.fromkeys((kernel.name for kernel in slow), _TOO_SLOW_TO_START)

    def choose(self, node: Node, inputs: Sequence[Operand | None]) -> Choice:
        """Try the kernels for a completed node in turn."""
        definition = self.definition(node)
        with at_node(node, self._culprit(definition)):
            outputs = self._outputs(definition, node, inputs)
            data, weights = (
                [inputs[position] for position in definition.positions(node, role)]
                for role in ("data", "weights")
            )
            scaled = [t for t in (*data, *weights, *outputs) if t and t.is_quantized]
            for operand in scaled if definition.rounds else ():
                if fault := operand.quant_fault:
                    raise Error(f"The tensor {operand.name!r} has invalid parameters: {fault}.")
            types = [
                each[0].type_name if each and each[0] else "" for each in (data, outputs, weights)
            ]
            if any(each and each.quant and each.quant.blocks for each in weights):
                types[-1] = "blocks"
            rounding = self.arithmetic.rounding(node.op, *types)
        caveat = node.caveat or None
        if rounding is None and definition.rounds and definition.standard and scaled:
            caveat = (
                f"the rounding of {self.arithmetic.name} is not known for {node.op} on {types[0]}"
            )

        site = Site(node, outputs, rounding or Rounding(), self.state)
        declined: dict[str, str] = {}
        method, widens = site.rounding.method, needs_widening(definition, inputs)
        # A kernel that was written for integers would take such codes for plain ones.
        codes = () if definition.reads_only_shapes else (*inputs, *outputs)
        foreign = next((each for each in codes if each and each.needs_decoding), None)
        for kernel in self._candidates(node.op):
            if kernel.methods and method not in kernel.methods:
                continue
            if foreign and not kernel.decodes:
                declined[kernel.name] = (
                    f"{foreign.name!r} is {foreign.format_name}, and needs a dequantize first"
                )
                continue
            with at_node(node, culprit := self._culprit(kernel)):
                try:
                    prepare = partial(prepare_widened, kernel) if widens else kernel.prepare
                    plan = prepare(site, *inputs)
                except Declined as reason:
                    declined[kernel.name] = str(reason)
                    continue
                if not isinstance(plan, Plan):
                    raise Error(f"{culprit} must give a Plan, not {plan!r}.")
            if not (isinstance(method, Method) or kernel.methods) and self._is_built_in(kernel):
                caveat = f"no kernel for {node.op} has the method {method!r}, so it was ignored"
            reasons, caveat = self._passed_over(node.op) | declined, caveat or plan.caveat
            difference = self._difference(node) or plan.difference
            self.choices_made += 1
            return Choice(
                kernel, plan, outputs, reasons, caveat, site.rounding, culprit, difference
            )
        with at_node(node):
            plain = (k.name for k in self._candidates(node.op) if not k.fast_path)
            causes = dict.fromkeys(declined[name] for name in plain if name in declined)
            raise Error(f"No kernel can run it: {'; '.join(causes) or 'none has its method'}.")

    def _difference(self, node: Node) -> str | None:
        """Say that the runtime would not run a node as qlab does, if that is so.

        What a model's own runtime refuses is left to `qlab.audit`, since asking takes time.
        """
        runtime = self.arithmetic
        if runtime.name != self.graph.arithmetic:
            for objection in runtime.objections(node, self.graph.tensors):
                if objection.effect == "refuses":
                    return f"{runtime.name} would refuse it: {objection.reason}"
        if runtime.differs and (reason := runtime.differs(self.graph, node)):
            return reason
        return fusing_caveat(self.graph, node, self._ops, runtime)

    def choose_as_declared(self, node: Node) -> Choice:
        """Plan a node from the types and shapes in the graph, with examples for open sizes."""
        definition = self.definition(node)
        with at_node(node):
            node = definition.complete(node)
            first, *others = example_operands([self.graph.tensors.get(n) for n in node.inputs])
        try:
            return self.choose(node, first)
        except Error:
            for inputs in others:
                with suppress(Error):
                    return self.choose(node, inputs)
            raise

    def _outputs(
        self, definition: OpDef, node: Node, inputs: Sequence[Operand | None]
    ) -> tuple[Operand, ...]:
        # A declared type stands, since a file may choose it. A declared shape may be out of date.
        declared = [self.graph.tensors[name] for name in node.outputs]
        types = definition.output_types(node, [t.dtype if t else None for t in inputs], declared)
        shapes = definition.output_shapes(node, inputs)
        outputs = []
        for position, tensor in enumerate(declared):
            dtype = parse_type(types[position])[0] if tensor.dtype is None else tensor.dtype
            shape = tensor.shape if shapes is None else shapes[position]
            if definition.shapes_from_data:
                shape = ()  # a stand-in, which no run is held to
            if shape is None or None in shape:
                raise Error("Its output has no known shape, and its op has no shape rule.")
            # A decoded weight has no more values than its file holds, which has a limit already.
            if not (definition.converts and inputs[0] and inputs[0].data is not None):
                current_limits().check_array(shape, dtype.itemsize, f"its output {tensor.name!r}")
            outputs.append(Operand.of(tensor, dtype, tuple(size or 0 for size in shape)))
        return tuple(outputs)


def plan(graph: Graph, node: NodeRef, *, arithmetic: str | Arithmetic | None = None) -> Plan:
    """Give the plan for one node, to see its multipliers and its clamp."""
    choice = Planner(graph, arithmetic, _NUMPY).choose_as_declared(graph.node(node))
    return replace(choice.plan, caveat=choice.caveat)
