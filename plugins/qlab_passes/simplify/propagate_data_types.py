"""Give each tensor its type, from the inputs forward.

The mechanism comes from TensorFlow's TOCO converter. The rules themselves are in the op
definitions, so a plugin's op brings its own.
"""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, Patch, rule
from qlab_passes.shared.checks import all_passed
from qlab_passes.simplify import examples


@rule("propagate-data-types", guarantee="bit-exact", example=examples.propagate_data_types)
def propagate_data_types(graph: GraphView, node: Node) -> Decision | None:
    """Work out the types of a node's outputs, once all of its inputs have types.

        less(float32, float32) -> unknown      becomes      less(float32, float32) -> bool

    It waits while an input has no type. It declines an opaque node that does not declare a type
    for each output. A node whose outputs already have the right types is left alone. That is why
    repeating the rule comes to an end, in whatever order the nodes are visited.
    """
    checks = [
        Check(f"the type of {name}", graph.tensors[name].type_name, "!=", "unknown")
        for name in dict.fromkeys(node.present_inputs)
    ]
    if not all_passed(checks):
        return Decision(node, "type its outputs", tuple(checks), waiting=True)

    outputs = [graph.tensors[name] for name in node.outputs]
    if definition := graph.ops.get(node.op):
        complete = definition.complete(node)
        inputs = [graph.tensors[name].dtype if name else None for name in complete.inputs]
        types = definition.output_types(complete, inputs, outputs)
    else:
        types = list(node.attrs.get("output_types", ()))
        checks.append(Check("the number of declared types", len(types), "==", len(outputs)))
        if not checks[-1].passed:
            return Decision(node, "type its outputs", tuple(checks))

    typed = [replace(old, dtype=new, bits=None) for old, new in zip(outputs, types, strict=True)]
    # The names are compared, because NumPy takes None for float64.
    changed = [
        new for old, new in zip(outputs, typed, strict=True) if str(new.dtype) != str(old.dtype)
    ]
    if not changed:
        return None
    action = "make " + ", ".join(f"{tensor.name} {tensor.type_name}" for tensor in changed)
    return Decision(node, action, tuple(checks), Patch(tensors=tuple(changed)))
