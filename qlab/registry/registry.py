"""Which plugins are in force, and whose record wins when two have the same name."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from qlab.quant import NumberFormat
from qlab.records import (
    Arithmetic,
    AuditRule,
    Calibrator,
    DataReader,
    Format,
    Gradient,
    Kernel,
    OpDef,
    Pass,
    Pipeline,
    ViewDef,
)
from qlab.registry.discovery import BUILT_IN, Plugin, gather, installed_plugins
from qlab.support.errors import check_choice, unknown
from qlab.support.frozen import FrozenMap

_KINDS = {
    OpDef: "op",
    Kernel: "kernel",
    Gradient: "gradient of",
    Pass: "pass",
    Pipeline: "pass",
    Format: "file format",
    NumberFormat: "number format",
    Arithmetic: "arithmetic",
    AuditRule: "audit rule",
    Calibrator: "calibrator",
    DataReader: "data reader",
    ViewDef: "view",
}


class Registry:
    """The plugins in force, and their records by name: `ops`, `kernels`, `passes` and so on.

    It holds the installed plugins and any that are registered later. Plugins named in `blocked`,
    or in the environment variable QLAB_BLOCK, are left out and not even imported.
    """

    ops: Mapping[str, OpDef]
    kernels: Mapping[str, tuple[Kernel, ...]]  # by op, in the order in which they are tried
    gradients: Mapping[str, Gradient]  # by op
    passes: Mapping[str, Pass | Pipeline]
    formats: Mapping[str, Format]
    number_formats: Mapping[str, NumberFormat]
    arithmetics: Mapping[str, Arithmetic]
    audits: Mapping[str, AuditRule]
    calibrators: Mapping[str, Calibrator]
    data_readers: Mapping[str, DataReader]  # in the order in which they are asked
    views: Mapping[str, ViewDef]

    def __init__(self, blocked: Iterable[str] = ()) -> None:
        listed = os.environ.get("QLAB_BLOCK", "").replace(",", " ").split()
        self._blocked = {*listed, *([blocked] if isinstance(blocked, str) else blocked)}
        self._installed = installed_plugins(self._blocked)
        self._registered: list[Plugin] = []
        self._index()

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        """All plugins that are not blocked, the winning ones first."""
        installed = (plugin for plugin in self._installed if plugin.name not in self._blocked)
        return (*self._registered, *installed)

    @property
    def backends(self) -> list[str]:
        """The names that `backend=` accepts.

        A blocked plugin "qlab_x" adds "x", so that asking for its back end is no spelling error.
        """
        offered = (kernel.backend for kernels in self.kernels.values() for kernel in kernels)
        blocked = (name.removeprefix("qlab_") for name in sorted(self._blocked))
        return list(dict.fromkeys([*offered, *blocked]))

    def is_built_in(self, record: Any) -> bool:
        """Tell whether a record came with qlab."""
        owner = self._owners.get(id(record))
        return any(plugin.name == owner and plugin.source == BUILT_IN for plugin in self.plugins)

    def culprit(self, record: Any) -> str:
        """Return the start of an error message, such as "In the plugin 'x', the pass y"."""
        words = f"the {_KINDS.get(type(record), 'record')} {record.name}"
        owner = self._owners.get(id(record))
        return f"In the plugin {owner!r}, {words}" if owner else f"T{words[1:]}"

    def overridden_by(self, plugin: Plugin) -> list[str]:
        """List the records of other plugins that `plugin` replaces, or is tried before."""
        plugins = self.plugins
        lower = plugins[next(i for i, each in enumerate(plugins) if each is plugin) + 1 :]
        own = set(map(_claim, plugin.records))
        claims = ((_claim(record), other.name) for other in lower for record in other.records)
        return list(dict.fromkeys(f"{claim} ({name})" for claim, name in claims if claim in own))

    def block(self, name: str) -> AbstractContextManager[object]:
        """Leave an installed plugin out. In a `with` block, it comes back at the end."""
        check_choice("installed plugin", name, [*(p.name for p in self._installed), *self._blocked])
        undo = ExitStack()
        if name not in self._blocked:
            self._blocked.add(name)
            self._index()
            undo.callback(self._index)
            undo.callback(self._blocked.discard, name)
        return undo

    def register(self, provider: object, name: str | None = None) -> "Registration":
        """Add a plugin above all others. One that was registered under this name is replaced."""
        name = name or _name_of(provider)
        plugin = Plugin(name, "registered", gather(provider, name))
        replaced = [other for other in self._registered if other.name == name]
        self._registered = [plugin, *(other for other in self._registered if other.name != name)]
        self._index()
        return Registration(plugin, partial(self._take_back, plugin, replaced))

    def _take_back(self, plugin: Plugin, replaced: list[Plugin]) -> None:
        self._registered = [
            each
            for other in self._registered
            for each in (replaced if other is plugin else [other])
        ]
        self._index()

    def unregister(self, name: str) -> None:
        """Take a registered plugin out again."""
        if name not in (names := [plugin.name for plugin in self._registered]):
            raise unknown("registered plugin", name, names)
        del self._registered[names.index(name)]
        self._index()

    @contextmanager
    def activate(self) -> Iterator["Registry"]:
        """Use this registry, not the default one, inside a `with` block."""
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def _index(self) -> None:
        records = [record for plugin in self.plugins for record in plugin.records]
        self._owners = {id(r): plugin.name for plugin in self.plugins[::-1] for r in plugin.records}

        def winners(kind: str, *types: type[Any]) -> Mapping[str, Any]:
            by_name: dict[str, Any] = {}
            for record in records:
                if isinstance(record, types):
                    by_name.setdefault(record.name, record)
            return FrozenMap(by_name, kind)

        self.ops = winners("op", OpDef)
        self.gradients = winners("gradient for the op", Gradient)
        self.passes = winners("pass", Pass, Pipeline)
        self.formats = winners("file format", Format)
        self.number_formats = winners("number format", NumberFormat)
        self.arithmetics = winners("arithmetic", Arithmetic)
        self.audits = winners("audit rule", AuditRule)
        self.calibrators = winners("calibrator", Calibrator)
        self.data_readers = winners("data reader", DataReader)
        self.views = winners("view", ViewDef)
        kernels: dict[str, tuple[Kernel, ...]] = defaultdict(tuple)
        for record in records:
            if isinstance(record, Kernel):
                kernels[record.op] += (record,)
        self.kernels = FrozenMap(kernels, "kernel for the op")

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process finds the installed plugins itself, and needs only the registered ones.
        return Registry, (sorted(self._blocked),), (self._registered,)

    def __setstate__(self, state: tuple[list[Plugin]]) -> None:
        (self._registered,) = state
        self._index()

    def __repr__(self) -> str:
        return f"<Registry: {', '.join(plugin.name for plugin in self.plugins) or 'no plugins'}>"


@dataclass(frozen=True, repr=False)
class Registration:
    """A registered plugin. Used in a `with` block, all is as before at the end."""

    plugin: Plugin
    undo: Callable[[], None]

    def __enter__(self) -> Plugin:
        return self.plugin

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return repr(self.plugin)


def _claim(record: Any) -> str:
    """Describe a record so that two records get the same words if one overrides the other."""
    if isinstance(record, Kernel):
        return f"the {record.backend} kernels of {record.op}"
    return f"the {_KINDS.get(type(record), 'record')} {record.name}"


def _name_of(provider: object) -> str:
    if isinstance(provider, list | tuple):
        # A cell that defines an op goes by the op's name, however its kernels are named.
        ops = [each for each in provider if isinstance(each, OpDef)]
        return "+".join(map(_name_of, ops or provider))
    name = getattr(provider, "name", None) or getattr(provider, "__name__", None)
    return name if isinstance(name, str) else type(provider).__name__


_active: ContextVar[Registry | None] = ContextVar("qlab registry", default=None)
_default_registry = cache(Registry)  # made on first use, because plugins import qlab


def current_registry() -> Registry:
    """Give the registry in force."""
    return _active.get() or _default_registry()


def register(provider: object, name: str | None = None) -> Registration:
    """Add a plugin: a module or object with hooks, a record, or a list of records.

    It wins over all installed plugins. Running the same cell again replaces it.
    """
    return current_registry().register(provider, name)


def unregister(name: str) -> None:
    """Take out a plugin that `register` added."""
    current_registry().unregister(name)


def block(name: str) -> AbstractContextManager[object]:
    """Leave an installed plugin out, for good or for the length of a `with` block."""
    return current_registry().block(name)
