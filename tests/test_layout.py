"""The rules for the source's layout that import-linter cannot check."""

import ast
import re
from collections import Counter
from pathlib import Path

import qlab

CHECKOUT = Path(__file__).parent.parent
ENGINE = ("support", "quant", "graph", "records", "hookspecs.py", "registry", "runtime", "rewrite")
SOURCES = sorted([*CHECKOUT.glob("qlab/**/*.py"), *CHECKOUT.glob("plugins/qlab_*/**/*.py")])
# Words that an op happens to share with something that the engine does know.
NO_OPS = {
    "shape": None,  # an array's or a tensor's attribute, in any file
    "floor": "quant/rounding.py",  # a rounding mode
    **dict.fromkeys(qlab.quant.ACTIVATION_BOUNDS, "quant/clamp.py"),  # fused activations
}


def strings_in_code(file):
    """Yield a file's strings, but not its docstrings or the names in `__all__`."""
    tree = ast.parse(file.read_text("utf-8"))
    tree.body = [each for each in tree.body if not ast.unparse(each).startswith("__all__")]
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node not in docstrings
        ):
            yield node.value


def core_files(*, engine):
    """Yield (the path within qlab/, the file) for the engine's files, or for the tools'."""
    for file in CHECKOUT.glob("qlab/**/*.py"):
        path = file.relative_to(CHECKOUT / "qlab")
        if (path.parts[0] in ENGINE) == engine:
            yield path.as_posix(), file


def test_no_folder_has_more_than_20_python_files():
    sizes = Counter(file.parent for file in SOURCES)
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_the_engine_names_no_op_pass_or_file_format():
    registry = qlab.Registry()
    formats = [rf"\b{name}\b" for name in registry.formats]
    anywhere = re.compile("|".join([*registry.passes, *formats]), re.IGNORECASE)
    named = [
        (path, text)
        for path, file in core_files(engine=True)
        for text in strings_in_code(file)
        if anywhere.search(text)
        or (text in registry.ops and NO_OPS.get(text, "") not in (None, path))
    ]
    assert named == []


def test_each_tool_names_a_pass_in_one_place():
    """A tool is a folder of qlab/ or of analysis/. Each view is a tool of its own."""
    passes = qlab.Registry().passes
    depths = {"analysis": 2, "widgets": 3}
    places = Counter(
        (*path.split("/")[: depths.get(path.split("/")[0], 1)], text)
        for path, file in core_files(engine=False)
        for text in strings_in_code(file)
        if text in passes
    )
    assert places
    assert [place for place, count in places.items() if count > 1] == []


def test_only_the_commands_import_the_top_package():
    """qlab/__init__.py imports the rest, so a file that imported it back would close a circle."""
    importers = {
        path.split("/")[0]
        for engine in (True, False)
        for path, file in core_files(engine=engine)
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if (isinstance(node, ast.Import) and "qlab" in [each.name for each in node.names])
        or (
            isinstance(node, ast.ImportFrom)
            and node.module == "qlab"
            and not all(any(CHECKOUT.glob(f"qlab/{each.name}*")) for each in node.names)
        )
    }
    assert importers <= {"cli.py", "commands"}
