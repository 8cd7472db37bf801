"""One run of a pipeline that turns a float model into a quantized one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from qlab.graph import Graph, Tensor
from qlab.quantizer.pipelines import LACKED_OPTIONS, TO_FORMATS, TO_INTEGER, pipeline_for
from qlab.records import Decision
from qlab.rewrite import Trace, transform

# Their decisions tell which nodes became integer ones.
_CONVERTING_PASSES = ("quantize-nodes", "make-layers-dynamic", "quantize-embeddings")


@dataclass(frozen=True)
class Conversion:
    """The `pipeline` that has run, the `trace` of its decisions, and what came of them."""

    pipeline: str
    trace: Trace

    @classmethod
    def of(
        cls,
        float_graph: Graph,
        options: Mapping[str, Any],
        more_overrides: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> "Conversion":
        """Run the pipeline that the settled options of `quantize` call for.

        `more_overrides`, by node name, come on top of the user's own.
        """
        pipeline, overrides = pipeline_for(options), dict(options["overrides"])
        for name, more in (more_overrides or {}).items():
            overrides[name] = {**overrides.get(name, {}), **more}
        used = {name: x for name, x in options.items() if name not in LACKED_OPTIONS[pipeline]}
        used["overrides"] = overrides
        # Fused activations are kept: they cost nothing, and tell `profile` which cuts are meant.
        if pipeline == TO_INTEGER:
            used["keep_activations"] = True
        return cls(pipeline, transform(float_graph, pipeline, **used))

    @cached_property
    def by_node(self) -> dict[str, Decision]:
        """The last decision on whether each float node is to compute on codes."""
        return {d.node.name: d for d in self.trace.decisions if d.pass_name in _CONVERTING_PASSES}

    @cached_property
    def encoded(self) -> dict[str, Decision]:
        """For each node whose weights were to get a number format, the last decision on that."""
        decisions = (d for d in self.trace.decisions if d.pass_name == "encode-weights")
        # Several nodes may read the weights, and the patch has them all.
        return {n.name: d for d in decisions for n in (d.patch.nodes[1:] if d.patch else [d.node])}

    @cached_property
    def short_named(self) -> Graph:
        """The quantized model, in which the codes have the short names that passes give them."""
        tensors = {name: _without_plans(t) for name, t in self.trace.graph.tensors.items()}
        return replace(self.trace.graph, tensors=tensors)

    @cached_property
    def graph(self) -> Graph:
        """The quantized model, in which codes have the names of the floats that they replace."""
        # While the passes run, both exist side by side. A name that is still in use stays so.
        before, after = self.trace.original.tensors, self.trace.graph.tensors
        old_names = {
            now: was
            for was, now in self.successors.items()
            if was in before and was not in after and now not in before
        }
        return self.short_named.with_tensors_renamed(old_names)

    @cached_property
    def successors(self) -> dict[str, str]:
        """The name in `short_named` of each float tensor that has become codes, or was rescaled."""
        before, after = self.trace.original, self.trace.graph
        old_nodes, new_nodes = ({node.name: node for node in g.nodes} for g in (before, after))
        successors: dict[str, str] = {}
        for name, decision in self.by_node.items():
            if decision.applied and (new := new_nodes.get(name)):
                successors |= zip(decision.node.outputs, new.outputs, strict=True)
                for was, now in zip(old_nodes.get(name, new).inputs, new.inputs, strict=False):
                    if now and after.tensors[now].data is not None:
                        successors.setdefault(was, now)
        for name in (n for n in old_nodes if n in new_nodes and self.pipeline == TO_FORMATS):
            for was, now in zip(old_nodes[name].inputs, new_nodes[name].inputs, strict=False):
                if was and before.tensors[was].data is not None and (own := _stored(after, now)):
                    successors.setdefault(was, own)
        return successors


def _stored(graph: Graph, name: str) -> str | None:
    """Return the constant that a tensor is, or that it is decoded from."""
    writer = graph.producer(name) if name else None
    source = writer.inputs[0] if writer and writer.op == "dequantize" else name
    return source if source and graph.tensors[source].data is not None else None


def _without_plans(tensor: Tensor) -> Tensor:
    """Clear what the passes have noted on a tensor that stayed in float, but for the reason."""
    if tensor.is_quantized:
        return tensor
    return replace(tensor, quant=None, real_range=None, code_type=None)
