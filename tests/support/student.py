"""Working through a lesson as a student does: reading its words, and running its own cells."""

import ast
import re

import numpy as np

from support.lessons import EXERCISES, NOTEBOOKS, cells_of


class Lesson:
    """A lesson whose first code cell has run. `lesson["graph"]` gives one of its variables."""

    def __init__(self, number):
        (path,) = (each for each in NOTEBOOKS if each.name.startswith(f"{number:02}-"))
        self._cells, self._variables = cells_of(path), {}
        self._code = [cell["source"] for cell in self._cells if cell["cell_type"] == "code"]
        self._execute(self._code[0])

    def __getitem__(self, name):
        return self._variables[name]

    def says(self, *quotes):
        """Fail unless the text has these words, whatever its line breaks and minus signs."""
        text = " ".join(cell["source"] for cell in self._cells if cell["cell_type"] == "markdown")
        text = " ".join(text.replace("\N{MINUS SIGN}", "-").split())
        for quote in quotes:
            assert quote in text, "the lesson no longer says this"

    def run(self, part, edit=None):
        """Run the one cell that holds `part`, and give what it shows. `edit` is (old, new)."""
        (source,) = [source for source in self._code if part in source]
        if edit:
            assert edit[0] in source
            source = source.replace(*edit)
        return self._execute(source)

    def unrun_lines(self):
        """Give the code that the text shows for a real model."""
        (text,) = [c["source"] for c in self._cells if "## On a real model" in c["source"]]
        return re.search(r"```python\n(.*)```", text, re.DOTALL)[1]

    def solve(self, exercise):
        """Run an exercise's solution."""
        self._execute(EXERCISES[exercise][1])

    def _execute(self, source):
        tree = ast.parse(source)
        shown = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
        exec(compile(tree, "<cell>", "exec"), self._variables)
        last = ast.fix_missing_locations(ast.Expression(shown))
        return eval(compile(last, "<cell>", "eval"), self._variables)


def row(view, label):
    """Give the text of one row under a view's picture."""
    return dict(view.scene.facts)[label]


def error(view, label=None):
    """Give the quantizer view's error: the whole of it, or that of "rounding" or "clipping"."""
    text = row(view, label) if label else view.scene.verdict
    return float(re.search(r"error (?:is )?([\d.e-]*\d)", text)[1])


def press(view, preset):
    return view.set(**view.presets[preset])


def ops(graph):
    return [node.op for node in graph.nodes]


def misses(rule, accumulators, multiplier):
    """Give the errors of those results that are not a nearest whole number."""
    accumulators = np.asarray(accumulators)
    errors = rule(accumulators, multiplier) - accumulators * multiplier.real
    return errors[np.abs(errors) > 0.5]
