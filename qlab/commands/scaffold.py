"""Writing a new plugin package from the template."""

import keyword
import re
import sys
import tempfile
from pathlib import Path
from string import Template

from qlab.registry import current_registry
from qlab.support.errors import Error

_TEMPLATE = Path(__file__).with_name("template")
_PLACES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "plugin.py.in": "src/$module/__init__.py",
    "py.typed.in": "src/$module/py.typed",
    "test_plugin.py.in": "tests/test_$module.py",
    "demo.ipynb.in": "demo.ipynb",
}
_NEEDED_PACKAGES = ("qlab", "qlab_toolkit", "numpy", "pytest", "tests")


def new_plugin(name: str, parent: Path) -> Path:
    """Write the package `name` to a new folder in `parent`, whole or not at all."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise Error(f"{name!r} is no name for a package. Use letters, digits and -, as in my-chip.")
    module, target = name.replace("-", "_").lower(), parent / name
    if target.exists() or target.is_symlink():
        raise Error(f"{target} is there already, and stays as it is. Choose another name.")
    plugins = [plugin.name for plugin in current_registry().plugins]
    if keyword.iskeyword(module) or module in {
        *sys.stdlib_module_names,
        *_NEEDED_PACKAGES,
        *plugins,
    }:
        raise Error(f"Python knows the name {module!r} already. Choose another, as in qlab-{name}.")

    words = {"name": name, "module": module, "prefix": module.replace("_", "-")}
    try:
        with tempfile.TemporaryDirectory(prefix=".qlab-", dir=parent) as drafts:
            for source, place in _PLACES.items():
                file = Path(drafts, name, Template(place).substitute(words))
                file.parent.mkdir(parents=True, exist_ok=True)
                text = Template((_TEMPLATE / source).read_text("utf-8")).substitute(words)
                file.write_text(text, "utf-8")
            Path(drafts, name).rename(target)
    except OSError as problem:
        raise Error(f"Cannot write {target}: {problem.strerror}.") from None
    return target
