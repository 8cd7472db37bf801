"""`qlab.source`: from the name of an op, a pass or a rule to the code that does its work."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from itertools import groupby
from types import FunctionType
from typing import Any

from qlab.course.excerpts import (
    Excerpt,
    assignments_of,
    excerpt_of,
    file_defining,
    functions_behind,
    functions_used_by,
    path_of,
    with_helpers,
)
from qlab.course.highlighting import highlighted
from qlab.quant import RESCALES, Rescale
from qlab.records import Kernel, Method, Pipeline
from qlab.registry import Registry, current_registry
from qlab.support.errors import Error, check_choice
from qlab.support.text import html_table, text_table


@dataclass(frozen=True, repr=False)
class Source:
    """The code behind a name, as `qlab.source` found it.

    Attributes:
        name: The name that was asked for.
        kind: "op", "gradient", "pass", "pipeline", "rescaling rule", "calibrator" or "number
            format".
        excerpts: Each piece of code with its `path`, the main one first.
        other_kernels: An op's other kernels: the name for `kernel=`, the file, and when it is used.
    """

    name: str
    kind: str
    excerpts: tuple[Excerpt, ...]
    other_kernels: tuple[tuple[str, str, str], ...] = ()

    @property
    def path(self) -> str:
        """The main file, relative to the installation, such as "qlab_ops/layers/conv.py"."""
        return self.excerpts[0].path

    @property
    def code(self) -> str:
        """All the code that is shown."""
        return _joined(self.excerpts)

    def to_dict(self) -> dict[str, Any]:
        """Return the source as plain Python values."""
        return {
            **{key: getattr(self, key) for key in ("name", "kind", "path", "code")},
            "excerpts": [asdict(excerpt) for excerpt in self.excerpts],
            "other_kernels": [
                {"name": name, "path": path, "note": note}
                for name, path, note in self.other_kernels
            ],
        }

    def _by_file(self) -> list[tuple[str, str]]:
        runs = groupby(self.excerpts, lambda excerpt: excerpt.path)
        return [(path, _joined(list(excerpts))) for path, excerpts in runs]

    def _others_caption(self) -> str:
        return f"Other kernels, for qlab.source({self.name!r}, kernel=...):"

    def __repr__(self) -> str:
        parts = [f"# {path}\n{code}" for path, code in self._by_file()]
        if self.other_kernels:
            parts.append(f"{self._others_caption()}\n{text_table(self.other_kernels)}")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = [f"<b>{escape(path)}</b>{highlighted(code)}" for path, code in self._by_file()]
        if self.other_kernels:
            parts.append(
                html_table(self._others_caption(), ("kernel", "file", ""), self.other_kernels)
            )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def source(
    name: str | FunctionType,
    *,
    kernel: str | None = None,
    helper: str | None = None,
    gradient: bool = False,
) -> Source:
    """Show the source of an op's plain kernel, a pass, a rescaling rule, a calibrator or a format.

    The functions that it calls in the same file follow it. A pipeline lists its passes. Those from
    plugins and from notebook cells are found too.

    Args:
        name: Such as "conv2d", "remove-trivial-activation", "double" or "percentile". If two kinds
            share a name, the one that comes first above is shown. It may also be any function.
        kernel: For an op, another of its kernels. The result lists their names.
        helper: The name of a function that this code calls, however indirectly, to show instead.
        gradient: For an op, whether to show its gradient in place of a kernel.
    """
    if isinstance(name, FunctionType):
        if gradient:
            raise Error("gradient= goes with the name of an op, not a function.")
        if kernel or helper:
            raise Error("kernel= and helper= go with the name of an op or a pass, not a function.")
        functions = with_helpers([name], same_file=True)
        return Source(name.__name__, "function", tuple(map(excerpt_of, functions)))
    registry = current_registry()
    kinds = {
        **dict.fromkeys(registry.number_formats, "number format"),
        **dict.fromkeys(registry.calibrators, "calibrator"),
        **dict.fromkeys(RESCALES, "rescaling rule"),
        **dict.fromkeys(registry.passes, "pass"),
        **dict.fromkeys([*registry.ops, *registry.kernels], "op"),
    }
    if isinstance(name, str) and name not in kinds:  # such as "int4_block32"
        base = registry.number_formats.get(name.rpartition("_")[0])
        name = base.name if base and base.is_bare else name
    check_choice("op, pass, rescaling rule or calibrator", name, sorted(kinds))
    found = Source(name, kinds[name], ())
    if kernel is not None and found.kind != "op":
        raise Error(f"{name!r} is a {found.kind}, and only an op has kernels. Leave kernel= out.")

    called: list[Any]
    if gradient:
        if kernel is not None:
            raise Error("An op has one gradient, whichever kernel runs it. Leave kernel= out.")
        found, called = replace(found, kind="gradient"), [registry.gradients[name].backward]
    elif found.kind == "op":
        kernels = _by_short_name(registry.kernels.get(name, ()))
        chosen = kernels.pop(_choose_kernel(name, kernels, kernel))
        others = tuple((key, _file_of(each.prepare), _note(each)) for key, each in kernels.items())
        found, called = replace(found, other_kernels=others), [chosen.prepare]
    elif found.kind == "number format":
        chosen_format = registry.number_formats[name]
        owner = next(p for p in registry.plugins if any(r is chosen_format for r in p.records))
        if helper is None and (file := file_defining(chosen_format, owner.name)):
            return replace(found, excerpts=(file,))
        scales, layout = chosen_format.scale_type, vars(chosen_format.layout)
        called = [chosen_format.scale_rule, chosen_format.rounding, scales.store, scales.load]
        called += [layout.get("pack"), layout.get("unpack")]
    elif found.kind == "calibrator":
        called = [registry.calibrators[name].choose]
    elif found.kind == "rescaling rule":
        called = [stage for _, stage in RESCALES[name].stages]
    elif isinstance(record := registry.passes[name], Pipeline):
        if helper is not None:
            raise Error(f"{name!r} is a pipeline. Ask one of its passes for the helper {helper!r}.")
        return Source(name, "pipeline", (_listing(record, registry),))
    else:
        called = [record.rule, record.setup]

    functions = [function for each in called for function in functions_behind(each)]
    if not functions:
        raise Error(f"The {found.kind} {name!r} is not written in Python, so it has no source.")
    if helper is not None:
        reached = {f.__name__: f for f in reversed(with_helpers(functions, same_file=False))}
        check_choice(f"function that {name!r} calls named", helper, sorted(reached))
        functions = [reached[helper]]
    elif found.kind == "rescaling rule":
        return replace(found, excerpts=_rescale_excerpts(RESCALES[name], functions))
    return replace(found, excerpts=tuple(map(excerpt_of, with_helpers(functions, same_file=True))))


def _choose_kernel(op: str, kernels: dict[str, Kernel], wanted: str | None) -> str:
    """Return the key of the kernel `wanted`, or else of the first plain one, or else the first."""
    if not kernels:
        raise Error(f"The op {op!r} has no kernel. Give it one with @qlab.kernel({op!r}).")
    if wanted is None:
        return next((key for key, each in kernels.items() if _is_plain(each)), next(iter(kernels)))
    # A run's `result.kernels` has the full names, so those are taken too.
    wanted = next((key for key, each in kernels.items() if each.name == wanted), wanted)
    check_choice(f"kernel of {op!r} named", wanted, kernels)
    return wanted


def _is_plain(kernel: Kernel) -> bool:
    is_reference = not kernel.methods or Method.REFERENCE in kernel.methods
    return kernel.backend == "numpy" and not kernel.fast_path and is_reference


def _by_short_name(kernels: Sequence[Kernel]) -> dict[str, Kernel]:
    """Name an op's kernels as in "prepare_conv" or "numba/prepare_conv", and number any repeats."""
    named: dict[str, Kernel] = {}
    for kernel in kernels:
        name = stem = kernel.name.removeprefix(f"{kernel.op}/").removeprefix("numpy/")
        number = 1
        while name in named:
            number += 1
            name = f"{stem}#{number}"
        named[name] = kernel
    return named


def _note(kernel: Kernel) -> str:
    notes = ["a fast path"] if kernel.fast_path else []
    if kernel.methods:
        notes.append(f"for the method {' or '.join(repr(str(each)) for each in kernel.methods)}")
    return ", ".join(notes)


def _file_of(called: Any) -> str:
    return next(map(path_of, functions_behind(called)), "not written in Python")


def _listing(pipeline: Pipeline, registry: Registry) -> Excerpt:
    """Write a pipeline's stages as a dict, with each pass's file in a comment."""
    lines = [f"# {pipeline.summary}", "stages = {"]
    for stage, names in pipeline.stages.items():
        lines.append(f'    "{stage}": (')
        for name in names:
            rule = getattr(registry.passes.get(name), "rule", None)
            lines.append(f'        "{name}",' + (f"  # {_file_of(rule)}" if rule else ""))
        lines.append("    ),")
    # A pipeline is data, so Python does not know its file. Its plugin's name has to do.
    owner = next(p for p in registry.plugins if any(each is pipeline for each in p.records))
    return Excerpt(owner.name, "\n".join([*lines, "}"]))


def _rescale_excerpts(rule: Rescale, stages: list[FunctionType]) -> tuple[Excerpt, ...]:
    """Return a rule's definition, which holds its lambdas, and the functions that they call."""
    own = with_helpers(stages, same_file=True)
    # The shifts that do the rounding are one call away, in another file.
    shifts = [helper for function in own for helper in functions_used_by(function)]
    named = [f for f in dict.fromkeys([*own, *shifts]) if f.__name__ != "<lambda>"]
    return (*assignments_of(rule, stages[0]), *map(excerpt_of, named))


def _joined(excerpts: Sequence[Excerpt]) -> str:
    return "\n\n\n".join(excerpt.code for excerpt in excerpts)
