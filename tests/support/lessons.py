"""Reading the lessons: their cells, exercises and solutions."""

import json
import re
from pathlib import Path

import qlab
from qlab import exercises
from qlab.course import lessons

NOTEBOOKS = lessons.notebooks()
ATLAS = next(path for path in NOTEBOOKS if "atlas" in path.name)  # for look-up, with no exercises
LESSONS = [path for path in NOTEBOOKS[1:] if path != ATLAS]


def cells_of(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [{**cell, "source": "".join(cell["source"])} for cell in cells]


def linked(text):
    """Give the numbers of the notebooks that some Markdown links to, in its order."""
    return [int(number) for number in re.findall(r"\]\((?:notebooks/)?(\d\d)-", text)]


def tracks_in(text):
    """Give the lessons of each track in some Markdown's table of tracks."""
    table = text.partition("| track |")[2].partition("\n\n")[0]
    return {row.split("|")[1].strip(): linked(row) for row in table.splitlines()[2:]}


TRACKS = tracks_in((Path(__file__).parents[2] / "README.md").read_text("utf-8"))


def exercises_of(path):
    """Give (name, the cell to fill in, the solution's code, the notebook's first code)."""
    cells = cells_of(path)
    setup = next(cell["source"] for cell in cells if cell["cell_type"] == "code")
    for task, solution in zip(cells, [*cells[1:], None], strict=True):
        if asked := re.search(r'^check\("(\w+)"', task["source"], re.MULTILINE):
            assert solution["metadata"]["tags"] == ["solution"]
            code = re.fullmatch(
                r"<details>.*```python\n(.*)```.*</details>", solution["source"], re.DOTALL
            )
            yield asked[1], task["source"], code[1], setup


EXERCISES = {name: parts for path in LESSONS for name, *parts in exercises_of(path)}


def names_in_lesson(name):
    """Run the first code of an exercise's lesson, and give the names that it defines."""
    space = {}
    exec(EXERCISES[name][2], space)
    return space


def feedback(name, code):
    with qlab.Registry().activate():  # a lesson may register an op, which must not last
        space = names_in_lesson(name)
        exec(code, space)
        return exercises.check(name, space[name])
