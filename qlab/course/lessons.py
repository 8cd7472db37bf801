"""The lesson notebooks: finding them in the installation, and handing out copies."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path
from typing import Any

from qlab.registry.discovery import DISTRIBUTION
from qlab.support.errors import Error
from qlab.support.storage import PathLike, as_path, read_file, write_file
from qlab.support.text import counted

_SOLUTION_TAG = "solution"
# Files are searched as bytes, so that a notebook which is cut short or exported is found too.
_SOLUTION = re.compile(rb'<summary>Solution</summary>|"tags":\s*\[[^\]]*"solution"')
_OUTPUT = re.compile(rb'"output_type":')


@dataclass(frozen=True)
class Handout:
    """The notebooks that were copied, and those left alone because they differ."""

    folder: Path
    copied: tuple[str, ...]
    kept: tuple[str, ...]


def notebooks() -> list[Path]:
    """Give the notebooks that came with qlab."""
    # An editable install holds copies from the day it was made. The checkout has today's.
    checkout = Path(__file__).parents[2]
    if (checkout / "plugins" / "qlab_ops").is_dir():
        return sorted((checkout / "notebooks").glob("*.ipynb"))
    installed = [file for file in files(DISTRIBUTION) or () if file.suffix == ".ipynb"]
    return sorted(Path(file.locate()).resolve() for file in installed)


def hand_out(
    folder: PathLike, *, solutions: bool = True, outputs: bool = True, for_oneself: bool = False
) -> Handout:
    """Copy the notebooks to a folder. A file that is already there is never replaced.

    If the folder already holds the solutions or the outputs that are to be left out, this raises
    an error and writes nothing. `for_oneself` is for a learner who comes back to their folder:
    the outputs of their own runs may stay.
    """
    target, sources = as_path(folder), notebooks()
    if not (solutions and outputs):
        present = _notebooks_in(target, sources)
        if not solutions:
            _refuse(target, "solutions", [file for file in present if _holds(file, _SOLUTION)])
        if not outputs:
            _refuse(target, "outputs", _with_outputs(present, sources, for_oneself))
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise Error(f"Cannot make the folder {folder}: {problem.strerror}.") from None
    copied, kept = [], []
    for source in sources:
        content, copy = _content(source, solutions, outputs), target / source.name
        if not (copy.exists() or copy.is_symlink()):
            write_file(copy, content)
            copied.append(source.name)
        elif not copy.is_file() or read_file(copy) != content:
            kept.append(source.name)
    return Handout(target, tuple(copied), tuple(kept))


def _content(source: Path, solutions: bool, outputs: bool) -> bytes:
    """Give a notebook's bytes, with or without its solution cells and its stored outputs."""
    if solutions and outputs:
        return read_file(source)
    notebook = json.loads(read_file(source))
    if not solutions:
        notebook["cells"] = [cell for cell in notebook["cells"] if not _is_solution(cell)]
    if not outputs:
        notebook["metadata"].pop("widgets", None)  # where Jupyter stores what widgets showed
        for cell in notebook["cells"]:
            if "outputs" in cell:
                cell.update(outputs=[], execution_count=None)
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()


def _is_solution(cell: dict[str, Any]) -> bool:
    return _SOLUTION_TAG in cell["metadata"].get("tags", ())


def _notebooks_in(folder: Path, sources: Sequence[Path]) -> list[Path]:
    """Find the notebooks in and below a folder, and the lessons' exports.

    That includes Jupyter's hidden checkpoints, and the .part file of a copy that was cut short.
    """
    lesson_names = tuple(source.stem for source in sources)
    found = [
        file
        for file in folder.rglob("*")
        if ".ipynb" in file.name or file.suffix == ".part" or file.name.startswith(lesson_names)
    ]
    return sorted(filter(Path.is_file, found), key=lambda file: (len(file.parts), file))


def _holds(file: Path, pattern: re.Pattern[bytes]) -> bool:
    return pattern.search(read_file(file)) is not None


def _with_outputs(
    present: Sequence[Path], sources: Sequence[Path], only_untouched: bool
) -> list[Path]:
    """Pick the files that hold outputs: all of them, or only those that are as qlab wrote them."""
    found = [file for file in present if _holds(file, _OUTPUT)]
    if not (found and only_untouched):
        return found
    untouched = {
        _content(source, solutions, True) for source in sources for solutions in (True, False)
    }
    return [file for file in found if read_file(file) in untouched]


def _refuse(folder: Path, what: str, holding: Sequence[Path]) -> None:
    """Raise the error for a folder in which these files hold `what`. With no files, do nothing."""
    if holding:
        others = f" and {counted(len(holding) - 1, 'other file')}" if holding[1:] else ""
        raise Error(
            f"{folder} already holds {what}, in {holding[0].relative_to(folder)}{others}. "
            f"Nothing was copied or changed. For lessons without {what}, name a new folder."
        )
