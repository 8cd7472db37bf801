"""Which plugins are in force, and whose record wins when two have the same name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from qlab.discovery import Plugin, gather, installed_plugins
from qlab.errors import unknown
from qlab.frozen import FrozenMap
from qlab.records import Arithmetic, AuditRule, Calibrator, Format, Kernel, OpDef, Pass, Pipeline


class Registry:
    """The installed plugins, less those `blocked` by name, plus any that are registered."""

    ops: Mapping[str, OpDef]
    kernels: Mapping[str, tuple[Kernel, ...]]  # by op, in the order in which they are tried
    passes: Mapping[str, Pass | Pipeline]
    formats: Mapping[str, Format]
    arithmetics: Mapping[str, Arithmetic]
    audits: Mapping[str, AuditRule]
    calibrators: Mapping[str, Calibrator]

    def __init__(self, blocked: Iterable[str] = ()) -> None:
        self._blocked = {blocked} if isinstance(blocked, str) else set(blocked)
        self._installed = installed_plugins(self._blocked)
        self._registered: list[Plugin] = []
        self._index()

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        """All plugins, the winning ones first."""
        return (*self._registered, *self._installed)

    def register(self, provider: object, name: str | None = None) -> "Registration":
        """Add a plugin above all others. One that was registered under this name is replaced."""
        name = name or _name_of(provider)
        plugin = Plugin(name, "registered", gather(provider, name))
        self._registered = [plugin, *(other for other in self._registered if other.name != name)]
        self._index()
        return Registration(self, plugin)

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

        def winners(kind: str, *types: type[Any]) -> Mapping[str, Any]:
            by_name: dict[str, Any] = {}
            for record in records:
                if isinstance(record, types):
                    by_name.setdefault(record.name, record)
            return FrozenMap(by_name, kind)

        self.ops = winners("op", OpDef)
        self.passes = winners("pass", Pass, Pipeline)
        self.formats = winners("file format", Format)
        self.arithmetics = winners("arithmetic", Arithmetic)
        self.audits = winners("audit rule", AuditRule)
        self.calibrators = winners("calibrator", Calibrator)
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
    """A registered plugin. Used in a `with` block, it is taken out again at the end."""

    registry: Registry
    plugin: Plugin

    def __enter__(self) -> Plugin:
        return self.plugin

    def __exit__(self, *_: object) -> None:
        if any(plugin is self.plugin for plugin in self.registry.plugins):
            self.registry.unregister(self.plugin.name)

    def __repr__(self) -> str:
        return repr(self.plugin)


def _name_of(provider: object) -> str:
    if isinstance(provider, list | tuple):
        return "+".join(map(_name_of, provider))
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
