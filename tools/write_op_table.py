"""Write the table of ops, types and profiles, by asking the registered kernels.

    python tools/write_op_table.py > docs/ops.md

Each op's kernels are tried on the tests' one-op models, so a type is listed only if it runs.
"""

import sys
from collections import defaultdict
from pathlib import Path

import qlab

HEAD = """# Ops

<!-- Written by tools/write_op_table.py. -->

Each op runs on the listed types of input. Under a profile stand the quantized types for which that
runtime's rounding is known; [Arithmetic](arithmetic.md) has the rules. With any other, the op still
runs, and the result says that it may differ. "Any" means that no runtime rounds in it.

`w4` marks int4 weights, and `w8` int8 weights beside float activations. The ops for variables, and
`densify`, take any type; `quantized_relu` and `quantized_relu6` take uint8 and int32, and
`TFLite_Detection_PostProcess` float32 and uint8. The table
comes from .tflite files, so it lists no types for the ops that only [ONNX](onnx.md) has.
"""


def label(node: qlab.Node, graph: qlab.Graph) -> str:
    """Name the kind of input that a one-op model has."""
    definition = qlab.current_registry().ops[node.op]
    data, weights = (
        [graph.tensors[node.inputs[p]] for p in definition.positions(node, role)]
        for role in ("data", "weights")
    )
    kind = data[0].type_name
    if weights and (weights[0].bits or (weights[0].is_quantized and kind == "float32")):
        return f"{kind} w{weights[0].bits or 8}"
    return kind


def table() -> str:
    """Give the page."""
    from support.cases import CASES
    from support.draws import Draw

    registry = qlab.current_registry()
    runs, known = defaultdict(set), defaultdict(dict)
    for make_case in CASES.values():
        case = make_case(Draw(0))
        graph = case.graph()
        node, feed = graph.nodes[0], dict(zip(graph.inputs, case.feed, strict=True))
        kind = label(node, graph)
        runs[node.op].add(kind)
        if any(tensor.is_quantized for tensor in graph.tensors.values()):
            for profile in registry.arithmetics:
                caveats = qlab.run(graph, feed, arithmetic=profile).caveats.values()
                sure = not any("is not known" in caveat for caveat in caveats)
                known[node.op, profile][kind] = known[node.op, profile].get(kind, True) and sure

    rows = [
        ["op", "does", "types", *registry.arithmetics],
        ["---"] * (3 + len(registry.arithmetics)),
    ]
    for name, op in sorted(registry.ops.items()):
        exact = [
            ", ".join(sorted(kind for kind, sure in known[name, profile].items() if sure))
            if op.rounds
            else "any"
            for profile in registry.arithmetics
        ]
        summary = op.summary.replace("|", "\\|").replace("*", "\\*")
        rows.append([f"`{name}`", summary, ", ".join(sorted(runs[name])), *exact])
    return HEAD + "\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    sys.stdout.write(table())
