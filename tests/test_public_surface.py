"""What programs may rely on. A line of public_surface.txt may be added, but never changed.

After adding something public: python tests/test_public_surface.py > tests/public_surface.txt
"""

import dataclasses
import inspect
import json
from importlib import import_module
from pathlib import Path

import click

import qlab
from qlab import cli, hookspecs

SUBPACKAGES = ("quant", "plot", "widgets", "examples", "exercises", "testing")
MODULES = ["qlab", *(f"qlab.{name}" for name in SUBPACKAGES)]
# Only qlab calls the constructors of these.
RESULTS = {"Audit", "Comparison", "Diff", "Explanation", "Feedback", "LayerError", "Profile"}
RESULTS |= {"Result", "Source", "TensorProfile", "Trace", "Verification", "WhatIf"}
RESULTS |= {"Encoded", "LanguageComparison", "Outliers", "TensorHarm", "WindowScores"}
DUNDERS = ("__init__", "__call__", "__getitem__", "__iter__", "__len__", "__contains__", "__bool__")


def parameters(name, function):
    """Give a line for each parameter, so that adding one changes no old line."""
    yield f"{name}()"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        position = f"{place}: " if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        is_plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_plain else "=..."
        if each.name != "self":
            yield f"{name}({position}{stars}{each.name}{default})"


def members(name, kind):
    if dataclasses.is_dataclass(kind):
        fields = (field.name for field in dataclasses.fields(kind))
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    for base in (base for base in kind.__mro__ if base.__module__.startswith("qlab")):
        for key, value in vars(base).items():
            if key == "set" and name.endswith("Figure"):
                continue  # matplotlib writes this method, and changes it between its releases
            function = getattr(value, "__func__", value)
            if inspect.isfunction(function) and (key in DUNDERS or not key.startswith("_")):
                if key != "__init__" or name.rpartition(".")[2] not in RESULTS:
                    yield from parameters(f"{name}.{key}", function)
            elif isinstance(value, property) and not key.startswith("_"):
                yield f"{name}.{key}"


def python_names():
    for module in map(import_module, MODULES):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            yield name
            if inspect.isfunction(value):
                yield from parameters(name, value)
            elif inspect.isclass(value):
                yield from members(name, value)
            elif name == "qlab.widgets.controls":
                for control in value.__all__:
                    yield from parameters(f"{name}.{control}", getattr(value, control))


def hooks_and_records():
    yield from (f"hook {name}" for name in hookspecs.RECORD_TYPES)
    for plugin in qlab.Registry().plugins:
        for record in plugin.records if plugin.source == "built-in" else ():
            if isinstance(record, qlab.OpDef):
                yield f"op {record.signature}"
                yield from (f"op {record.name} attribute {attr}" for attr in record.attrs)
            elif not isinstance(record, qlab.Kernel):
                yield f"{type(record).__name__} {record.name}"
            if isinstance(record, qlab.Pass):
                yield from (f"Pass {record.name} option {option}" for option in record.options)


def flags():
    for name, command in cli.commands.commands.items():
        for each in command.params:
            spellings = (
                each.opts + each.secondary_opts
                if isinstance(each, click.Option)
                else [each.name.upper()]
            )
            yield from (f"command {name} {spelling}" for spelling in spellings)


def keys(path, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            if path.endswith((".attrs", ".numbers", ".caveats", "profile.tensors", ".rules")):
                yield from keys(f"{path}.*", inner)  # its keys are names
            else:
                yield f"json {path}.{key}"
                yield from keys(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value[:20]:
            yield from keys(f"{path}[]", inner)


def json_keys():
    graph, twin = qlab.examples.load("digits-int8"), qlab.examples.load("digits-float")
    x, trace = qlab.examples.samples().x[:20], qlab.transform(graph, "remove-trivial-activation")
    results = {
        "graph": graph,
        "run": qlab.run(graph, x[:1]),
        "transform": trace,
        "verify": qlab.verify(trace, x[:1]),
        "explain": qlab.explain(graph, x[:1]),
        "diff": qlab.diff(graph, x, "xnnpack"),
        "source": qlab.source("conv2d"),
        "audit": qlab.audit(graph),
        "profile": qlab.profile(graph, x),
        "compare": qlab.compare(twin, graph, x[:2]),
    }
    plugins = [("plugins.plugins[]", p) for p in qlab.Registry().plugins if p.source == "built-in"]
    for name, result in [*results.items(), *plugins]:
        yield from keys(name, json.loads(json.dumps(result.to_dict(), allow_nan=False)))


def surface():
    return sorted({*python_names(), *hooks_and_records(), *flags(), *json_keys()})


def test_the_public_surface_is_as_pinned():
    pinned = Path(__file__).with_name("public_surface.txt").read_text("utf-8").splitlines()
    now = surface()
    assert not set(pinned) - set(now), "this breaks programs that were written against a release"
    assert not set(now) - set(pinned), "new public names must be pinned"


if __name__ == "__main__":
    print("\n".join(surface()))
