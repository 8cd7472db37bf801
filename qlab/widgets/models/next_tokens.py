"""Where two language models part: each token's divergence, and what each would write from there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from itertools import zip_longest
from textwrap import wrap

import numpy as np

from qlab.analysis.compare.language.continuation import Writer, candidate_text, token_texts
from qlab.analysis.compare.language.result import LanguageComparison
from qlab.graph import Language
from qlab.plot.figures.language.passage import Passage, visible
from qlab.support.errors import check_type
from qlab.support.frozen import Array
from qlab.support.progress import progress
from qlab.support.text import counted, percent, shorten, text_table
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View

_CHOICES = 5
_USUAL_LENGTH, _MOST_LENGTH = 16, 64
# Weights times tokens, for one continuation. 135 million weights get 3 tokens after 256.
_AFFORDABLE_WORK = 2e11
_OVERHEAD = 128  # even the shortest run takes about as long as so many tokens add
_LETTERS_PER_COLUMN = 44


def next_tokens(
    comparison: LanguageComparison,
    *,
    window: int | None = None,
    token: int | None = None,
    length: int | None = None,
) -> View:
    """Colour a text's tokens by their divergence, and show what each model would write at one.

    `comparison` is what `qlab.compare` gave for two language models. At first the token with the
    largest divergence is chosen. Each model's greedy continuation has `length` tokens: by default
    16, or fewer for a large model, since each costs a run.
    """
    check_type("comparison", comparison, LanguageComparison, "qlab.compare(first, second, text)")
    windows, graphs = comparison.windows, (comparison.float_graph, comparison.graph)
    languages = [graph.language for graph in graphs if graph.language]
    language = max(languages, key=lambda each: len(each.vocabulary))  # one may lack a tokenizer

    def worst_in(window: int) -> int:
        return int(np.argmax(windows[window].kl)) + 1

    if window is None:
        window = int(np.argmax([each.kl.max() for each in windows]))
    sliders = {
        "window": controls.integer_slider(
            "window", window, 0, len(windows) - 1, help="Which piece of the text is shown."
        )
    }
    token = worst_in(window) if token is None else token
    sliders["token"] = controls.integer_slider(
        "token", token, 1, len(windows[window].kl), help="The token that both models predict."
    )
    if length is None:
        weights = sum(t.data.size for t in graphs[0].tensors.values() if t.data is not None)
        length = int(np.clip(_AFFORDABLE_WORK / weights / (token + _OVERHEAD), 1, _USUAL_LENGTH))
    sliders["length"] = controls.integer_slider(
        "length", length, 1, _MOST_LENGTH, help="How many tokens each model writes."
    )
    for slider in sliders.values():
        slider.continuous_update = False  # each stop runs both models

    @lru_cache(maxsize=1)
    def writers(window: int, token: int) -> list[Writer]:
        return [Writer(graph, windows[window].tokens[:token].tolist()) for graph in graphs]

    def scene(window: int, token: int, length: int) -> Scene:
        scores = windows[window]
        tokens, written = scores.tokens.tolist(), list[list[int]]()
        with progress("Writing", 2 * length, " tokens") as advance:
            for writer in writers(window, token):
                written.append([])
                for each in writer.write(length):
                    written[-1].append(each)
                    advance(1)
        columns = [
            _column(language, graph.name, writer, tokens[: token + 1], own)
            for graph, writer, own in zip(graphs, writers(window, token), written, strict=True)
        ]
        real = candidate_text(language, tokens[:token], tokens[token])
        verdict = (
            f"Token {token}, {real!r}, has a KL divergence of {scores.kl[token - 1]:.2g}; the mean "
            f"is {comparison.kl.value:.2g}. {_parting(*written)}"
        )
        passage = Passage(token_texts(language, tokens), scores.kl.tolist(), token)
        return TextScene(verdict, passage=passage, columns=columns)

    def go_to_worst(_: object = None) -> None:
        with view.holding():
            sliders["token"].max = len(windows[sliders["window"].value].kl)
            sliders["token"].value = worst_in(sliders["window"].value)

    # This observer comes before the view's own, so no scene has a token outside its window.
    sliders["window"].observe(go_to_worst, "value")
    button = controls.button(
        "go to the worst token", go_to_worst, help="Choose this window's largest divergence."
    )
    view = _TextView(
        "next_tokens comparison",
        sliders,
        scene,
        rows=[sliders["window"], sliders["length"], controls.with_arrows(sliders["token"]), button],
        given={"comparison": comparison},
    )
    return view


@dataclass(frozen=True)
class Column:
    """One model's side: its likeliest tokens and the real one, each with its probability."""

    name: str
    choices: Sequence[str]
    real: str
    continuation: str


@dataclass(frozen=True, kw_only=True)
class TextScene(Scene):
    """A scene whose picture is a text, with a column for each model."""

    passage: Passage
    columns: Sequence[Column]

    def text(self) -> str:
        """Give the verdict and the columns as plain text."""
        *rows, (label, *written) = self._table()
        lines = (
            [part for line in text.split("\n") for part in wrap(line, _LETTERS_PER_COLUMN)]
            for text in written
        )
        rows += zip_longest([label], *lines, fillvalue="")
        return f"{super().text()}\n{text_table(rows)}"

    def html(self) -> str:
        """Give the verdict, the columns and the coloured text. All text is escaped."""
        look = "padding:0 1.2em 0 0;text-align:left;vertical-align:top"
        text = f"{look};width:22em;font-family:monospace;white-space:pre-wrap"
        rows = "".join(
            f'<tr><td style="{look}">{label}</td>'
            + "".join(f'<td style="{text}">{escape(cell)}</td>' for cell in cells)
            + "</tr>"
            for label, *cells in self._table()
        )
        return f'{super().html()}<table style="line-height:1.5">{rows}</table>{self.passage.html()}'

    def _table(self) -> list[tuple[str, ...]]:
        ranks = [f"choice {rank + 1}" for rank in range(len(self.columns[0].choices))]
        sides = [[c.name, *c.choices, c.real, visible(c.continuation)] for c in self.columns]
        return list(zip(["model", *ranks, "in the text", "it writes"], *sides, strict=True))


class _TextView(View):
    """On screen the text is HTML. A saved picture needs it drawn."""

    def pictures(self) -> list[Array]:
        return [self.scene.passage.figure().pixels()] if isinstance(self.scene, TextScene) else []


def _column(
    language: Language, name: str, writer: Writer, tokens: list[int], written: list[int]
) -> Column:
    """Describe one model's side. `tokens` has the prompt, and the token that really follows."""
    *prompt, real = tokens

    def spelled(token: int, probability: float) -> str:
        text = shorten(repr(candidate_text(language, prompt, token)), 36)
        return f"{percent(probability):>6} {text}"

    continuation = "".join(token_texts(language, [*prompt, *written])[len(prompt) :])
    choices = [spelled(*choice) for choice in writer.choices(_CHOICES)]
    return Column(
        shorten(name, 40), choices, spelled(real, writer.probabilities[real]), continuation
    )


def _parting(first: list[int], second: list[int]) -> str:
    if first == second:
        return "Both models write the same."
    alike = next(i for i, pair in enumerate(zip_longest(first, second)) if pair[0] != pair[1])
    return (
        f"The models part after {counted(alike, 'token')}." if alike else "The models part at once."
    )
