"""Finding plugins, and gathering the records from their hooks."""

import traceback
import warnings
from collections.abc import Container, Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import pluggy

from qlab import hookspecs
from qlab.support.errors import Error, unknown
from qlab.support.text import counted, join_words

DISTRIBUTION = "qlab-toolkit"
BUILT_IN = "built-in"
_ALL_RECORD_TYPES = tuple(kind for kinds in hookspecs.RECORD_TYPES.values() for kind in kinds)


@dataclass(frozen=True, repr=False)
class Plugin:
    """A loaded plugin and its records.

    `source` is "built-in", "registered" or the name of the package that installed it. If it could
    not be loaded, `failure` says why, and it has no records.
    """

    name: str
    source: str
    records: tuple[Any, ...] = ()
    failure: str | None = None

    @property
    def provides(self) -> dict[str, list[str]]:
        """The names of its records, by kind."""
        by_kind = {
            hook.removeprefix("qlab_"): [r.name for r in self.records if isinstance(r, kinds)]
            for hook, kinds in hookspecs.RECORD_TYPES.items()
        }
        return {kind: names for kind, names in by_kind.items() if names}

    @property
    def summary(self) -> str:
        """What it provides, or why it failed, in a line."""
        counts = [f"{kind}: {len(names)}" for kind, names in self.provides.items()]
        return f"skipped: {self.failure}" if self.failure else ", ".join(counts)

    def to_dict(self) -> dict[str, Any]:
        """Give the plugin as plain Python values."""
        return {name: getattr(self, name) for name in ("name", "source", "provides", "failure")}

    def __repr__(self) -> str:
        return f"<Plugin {self.name} ({self.source}): {self.summary}>"


def installed_plugins(blocked: Container[str]) -> list[Plugin]:
    """Load the plugins of the entry point group "qlab": others' first, then the built-in ones."""
    plugins = []
    for entry in entry_points(group=hookspecs.PROJECT):
        if entry.name in blocked:
            continue
        package = entry.dist.name if entry.dist else entry.module
        source = BUILT_IN if package == DISTRIBUTION else package
        try:
            plugins.append(Plugin(entry.name, source, gather(entry.load(), entry.name)))
        except Exception as problem:  # one broken package must not take the others down
            failure = f"{type(problem).__name__}: {problem}"
            warnings.warn(f"The qlab plugin {entry.name!r} is skipped. {failure}", stacklevel=2)
            plugins.append(Plugin(entry.name, source, failure=failure))
    # Entry points come in no fixed order.
    return sorted(plugins, key=lambda plugin: (plugin.source == BUILT_IN, plugin.name))


def plugins_being_imported() -> list[str]:
    """List the installed plugins, built-in ones aside, whose import has led to this call."""
    packages = {
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_stack(None)
        if frame.f_code.co_name == "<module>"
    } - {"__main__", hookspecs.PROJECT}
    entries = entry_points(group=hookspecs.PROJECT) if packages else ()
    return [entry.name for entry in entries if entry.module.partition(".")[0] in packages]


def gather(provider: object, name: str) -> tuple[Any, ...]:
    """Give the records of a module or object with hooks, of one record, or of a list of them."""
    if isinstance(provider, _ALL_RECORD_TYPES):
        return (provider,)
    if isinstance(provider, list | tuple):
        return tuple(record for item in provider for record in gather(item, name))
    return tuple(_call_hooks(provider() if isinstance(provider, type) else provider, name))


def _call_hooks(provider: object, name: str) -> Iterator[Any]:
    # Each plugin has a manager of its own, so that every record and fault has a known owner.
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    try:
        manager.register(provider, name)
        manager.check_pending()
    except pluggy.PluginValidationError as problem:
        for caller in manager.get_hookcallers(provider) or ():
            if caller.name not in hookspecs.RECORD_TYPES:
                where = f"It is in the plugin {name!r}."
                raise unknown("hook", caller.name, hookspecs.RECORD_TYPES, where) from None
        raise Error(f"The plugin {name!r} has an invalid hook. {problem}") from None
    if not manager.get_hookcallers(provider):
        raise Error(f"The plugin {name!r} has no hook. Mark its functions with @qlab.hookimpl.")

    for hook, kinds in hookspecs.RECORD_TYPES.items():
        caller = getattr(manager.hook, hook)
        try:
            answers = caller()
            records = [record for answer in answers for record in answer]
        except Exception as crash:
            raise Error(f"{hook} of the plugin {name!r} gave no list: {crash!r}") from crash
        if caller.get_hookimpls() and not answers:  # pluggy leaves a result of None out
            raise Error(f"{hook} of the plugin {name!r} gave None. Is its `return` missing?")
        if strays := [record for record in records if not isinstance(record, kinds)]:
            wanted = join_words([kind.__name__ for kind in kinds], "or")
            raise Error(
                f"{hook} of the plugin {name!r} must give {wanted} records, "
                f"but gave {counted(len(strays), 'other')}, such as {strays[0]!r}."
            )
        yield from records
