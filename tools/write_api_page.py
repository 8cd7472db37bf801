"""Write docs/api.md from the public names and their docstrings.

python tools/write_api_page.py > docs/api.md
"""

import inspect
import sys
from importlib import import_module

import qlab

HEAD = """# The API

<!-- Written by tools/write_api_page.py. -->

These names are public: a program that uses only them keeps working in later releases. Anything that
you reach through another module may change. `help(name)` gives the whole docstring.

- `x` is an array, or a dict of arrays by input name. Lists and PyTorch tensors work as arrays.
- `data` is an array of samples, or any iterable of batches.
- A node is given by its index or its name.
- Each result has a short text form, a notebook form, and `to_dict()`.
- Results are made by qlab. Their fields are public, but not their constructors.
- Every error that a user can cause is a `qlab.Error`.
"""
GROUPS = {
    "Models and data": (
        "load save load_data stream_data Graph Node Tensor QuantParams ABSENT Builder infer"
    ),
    "Running": "run prepare Runner Result plan",
    "Examining": "audit Audit Finding profile Profile TensorProfile compare Comparison LayerError "
    "info Info NodeInfo explain Explanation diff Diff report source Source",
    "Changing": "quantize transform Trace Decision Check verify Verification",
    "Errors and limits": "Error DataWarning Limits set_limits current_limits",
}
MODULES = ("plot", "widgets", "quant", "examples", "exercises", "testing")
VALUES = {
    "ABSENT": "Stands for an optional input that is left out.",
    "ACTIVATION_BOUNDS": "The real bounds of each activation, by name.",
    "Array": "The type of a NumPy array.",
    "DType": "The type of a NumPy dtype.",
    "RESCALES": "The built-in `Rescale` rules, by name.",
    "ROUNDING_MODES": "The ways to round a float, by name.",
    "Shape": "The type of a shape.",
    "hookimpl": "Marks a function as one of a plugin's hooks.",
}


def row(name: str, thing: object) -> str:
    """Give a name, with a function's parameters, and the first paragraph of its docstring."""
    if name in VALUES:
        return f"| `{name}` | {VALUES[name]} |"
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters]
        name += str(inspect.Signature(bare))
    summary = " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())
    cells = (f"`{name}`", summary.replace("*", "\\*"))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def section(title: str, module: object, names: list[str]) -> str:
    """Give a heading and its table."""
    rows = [row(name, getattr(module, name)) for name in names]
    return "\n".join([f"## {title}\n\n| name | what it is |\n|---|---|", *rows, ""])


def table() -> str:
    """Give the page."""
    groups = {title: names.split() for title, names in GROUPS.items()}
    listed = {*MODULES, *(name for names in groups.values() for name in names)}
    groups["For plugins"] = [name for name in qlab.__all__ if name not in listed]
    parts = [section(title, qlab, names) for title, names in groups.items()]
    for name in MODULES:
        module = import_module(f"qlab.{name}")
        parts.append(section(f"qlab.{name}", module, module.__all__))
    return "\n".join([HEAD, *parts])


if __name__ == "__main__":
    sys.stdout.write(table())
