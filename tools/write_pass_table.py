"""Write the page on passes and pipelines, from the registry.

python tools/write_pass_table.py > docs/passes.md
"""

import sys

import qlab

HEAD = """# Passes

<!-- Written by tools/write_pass_table.py. -->

`qlab.transform(graph, *names, **options)` gives a trace with every decision, and the checks behind
it. `qlab.widgets.stepper(trace)` steps through it. `qlab.widgets.atlas(name)` shows any one pass
on a small example, with controls that move it across its rule's boundary.
[The atlas](../notebooks/15-an-atlas-of-passes.ipynb) walks through all of them.

```python
import qlab

graph = qlab.examples.load("digits-float")
images, _ = qlab.examples.samples()

trace = qlab.transform(graph, "to-integer", data=images[:100])
qlab.plot.integer_share(trace)  # how much runs on integers after each step
print(qlab.verify(trace, images[:2]))
```

`to-integer` gives int8 activations, inputs and outputs, and weights with a scale per channel. It
takes each range from a fake-quant node, or else from `data`: samples, or any iterable of batches.
A node with no range, or with no integer kernel in the model's runtime, stays in float. So do
a layer whose weights are computed, and an op that ignores scales, such as `cast` or `floor_div`.

## Guarantees

`qlab.verify(trace, data=None)` runs the graph before and after each step:

| a pass that is | must |
|---|---|
| bit-exact | change no output |
| equal-over-reals | move the rewritten nodes' results by no more than float error, or one code |
| lossy | leave a graph that runs, with outputs of the same shapes |

Without `data`, 8-bit inputs of up to 256 values get every code in every position, and others get 16
seeded samples. A failure gives the step and a small counterexample. Passing is no proof.
"""


def table() -> str:
    """Give the page."""
    lines, passes = [HEAD], []
    for name, each in qlab.current_registry().passes.items():
        if isinstance(each, qlab.Pipeline):
            lines += [
                f"## The pipeline `{name}`\n\n{each.summary}\n",
                "| stage | passes |\n|---|---|",
            ]
            lines += [
                f"| {stage} | `{'`, `'.join(names)}` |" for stage, names in each.stages.items()
            ]
            lines.append("")
        else:
            options = ", ".join(f"`{option}`" for option in each.options)
            summary = each.summary.replace("*", "\\*")
            passes.append(f"| `{name}` | {each.guarantee} | {summary} | {options} |")
    head = "## All passes\n\n| pass | guarantee | does | options |\n|---|---|---|---|"
    return "\n".join([*lines, head, *sorted(passes), ""])


if __name__ == "__main__":
    sys.stdout.write(table())
