"""Inside a model's file: each tensor's format and harm, down to one block's weights."""

import os
from functools import lru_cache

import numpy as np

from qlab.analysis.compare.language.rescaling import rescaled_like
from qlab.analysis.compare.language.result import LanguageComparison
from qlab.analysis.compare.language.weight_pairs import pair_weights, real_weights, stored_form
from qlab.analysis.formats.block import Block
from qlab.analysis.formats.stored import StoredRow, StoredTensor, stored_tensors
from qlab.data.model_files import load
from qlab.graph import Graph, check_graph
from qlab.plot.figures.language.tensor_map import TensorMap
from qlab.support.errors import check_choice
from qlab.support.frozen import Array
from qlab.support.text import counted, percent, shorten
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View

_PRESETS = 3  # buttons for the most harmful tensors


def tensor_map(
    model: LanguageComparison | Graph | str | os.PathLike[str],
    *,
    tensor: str | None = None,
    row: int = 0,
    column: int = 0,
) -> View:
    """Map a model's layers by their tensors, and open one tensor down to a row and a block.

    A graph or a file shows its formats, even if qlab cannot run it. What `qlab.compare` gave for
    two language models shows each tensor's harm too, and the first model's weights in each block.
    """
    comparison = model if isinstance(model, LanguageComparison) else None
    if isinstance(model, str | os.PathLike):
        graph, subject = load(model), repr(str(model))
    elif isinstance(model, LanguageComparison):
        graph, subject = model.graph, "comparison"
    else:
        graph, subject = model, "graph"
    check_graph(graph)
    contents = _Contents(graph, comparison)
    tensors, ranked = contents.tensors, list(contents.harms)
    if tensor is None:
        in_layers = (n for n, t in tensors.items() if t.layer is not None and len(t.shape) > 1)
        tensor = next(iter([*ranked, *in_layers, *tensors]))
    check_choice("tensor", tensor, tensors)

    menu = controls.menu("tensor", tensor, tensors, help="The tensor that is opened beneath.")
    rows, columns = contents.matrix_shape(tensor)
    sliders = {
        "row": controls.integer_slider("row", row, 0, rows - 1, help="The row that is drawn."),
        "column": controls.integer_slider(
            "column", column, 0, columns - 1, help="The block that holds this column is opened."
        ),
    }

    def fit_sliders(_: object) -> None:
        rows, columns = contents.matrix_shape(menu.value)
        with view.holding():
            sliders["row"].max, sliders["column"].max = rows - 1, columns - 1

    # This observer comes before the view's own, so no scene has a place outside its tensor.
    menu.observe(fit_sliders, "value")
    view = View(
        f"tensor_map {subject}",
        {"tensor": menu, **sliders},
        contents.scene,
        contents.figure,
        presets={
            f"{rank}. {shorten(name, 30)}": {"tensor": name}
            for rank, name in enumerate(ranked[:_PRESETS], start=1)
        },
        rows=[controls.with_arrows(menu), *sliders.values()],
        given={subject: model} if subject.isidentifier() else None,
    )
    return view


class _Contents:
    """What is known about a model's tensors. `harms` has the most harmful first."""

    def __init__(self, graph: Graph, comparison: LanguageComparison | None) -> None:
        self.tensors, self._comparison = stored_tensors(graph), comparison
        ranked = comparison.worst_first if comparison else ()
        self.harms = {harm.tensor: harm for harm in ranked if harm.tensor in self.tensors}
        pairs = pair_weights(comparison.float_graph, graph) if comparison else []
        self._pairs = {stored_form(graph, pair.name).name: pair for pair in pairs}
        harms = {name: harm.kl.value for name, harm in self.harms.items()}
        self.figure = TensorMap(self.tensors.values(), harms, has_twin=bool(pairs))
        self._before = lru_cache(maxsize=1)(self._first_models_matrix)

    def matrix_shape(self, name: str) -> tuple[int, int]:
        return self.tensors[name].blocks.matrix_shape(self.tensors[name].shape)

    def scene(self, tensor: str, row: int, column: int) -> Scene:
        stored = self.tensors[tensor]
        facts, found = self._about_harm(tensor), stored.row(row)
        before, is_rescaled = self._before(tensor) if found else (None, False)
        values = before[row] if before is not None else found.decoded if found else np.empty(0)
        block = None
        if found is None:
            facts += [("blocks", f"qlab cannot open those of {stored.format_name}")]
        elif not (np.isfinite(values).all() and np.isfinite(found.decoded).all()):
            facts, found = [*facts, ("row", "it holds NaN or infinity, so it is not drawn")], None
        elif found.scales is None:
            facts += [("weight", f"{found.decoded[column]:.6g}, with no grid to draw")]
        else:
            block = found.block(column, values)
            facts += _about_block(found, block, column, has_twin=before is not None)
        if is_rescaled:
            facts += [("rescaled", "the first model's weights got this one's channel factors")]
        whose = "as stored" if before is None else "as the first model has it"

        def draw(_: object) -> None:
            figure = self.figure
            figure.draw_choice(tensor)
            if found:
                clamps = ", with each block's clamp" if block else ""
                figure.draw_row(found, values, column, f"row {row} by column, {whose}{clamps}")
            if found and block:
                columns = found.columns(column)
                figure.draw_block(block, f"columns {columns.start} to {columns.stop - 1}")

        return Scene(_verdict(stored), facts, draw=draw)

    def _about_harm(self, name: str) -> list[tuple[str, str]]:
        if (comparison := self._comparison) is None:
            return []
        notes = [("note", note) for note in comparison.notes]
        if (harm := self.harms.get(name)) is None:
            return notes or [("harm", "none was measured, as only tensors that differ are ranked")]
        total = sum(each.kl.value for each in self.harms.values())
        share = f", with {percent(harm.kl.value / total)} of the sum" if 0 < total < np.inf else ""
        rank = f"number {[*self.harms].index(name) + 1} of {len(self.harms)}{share}"
        alone = f"a KL divergence of {harm.kl:.2g}, alone on {comparison.harm_tokens:,} tokens"
        return [("harm", alone), ("rank", rank), *notes]

    def _first_models_matrix(self, name: str) -> tuple[Array | None, bool]:
        """Give the weights before they were quantized, and whether they had to be rescaled.

        After AWQ, a block's scale suits the weights only once they have their channels' factors.
        """
        if self._comparison is None or (pair := self._pairs.get(name)) is None:
            return None, False
        before, fitted = real_weights(self._comparison.float_graph, pair.twin_name), None
        if before.ndim == 2 and self.tensors[name].tensor.is_quantized:
            fitted = rescaled_like(before, real_weights(self._comparison.graph, pair.name))
        matrix = self.tensors[name].blocks.as_matrix(before if fitted is None else fitted)
        return matrix, fitted is not None


def _verdict(stored: StoredTensor) -> str:
    return (
        f"{shorten(stored.tensor.name)} has {' x '.join(f'{size:,}' for size in stored.shape)} "
        f"weights in {stored.format_name}: {stored.stored_bytes:,} bytes, or "
        f"{8 * stored.stored_bytes / stored.size:.4g} bits each."
    )


def _about_block(
    row: StoredRow, block: Block, column: int, *, has_twin: bool
) -> list[tuple[str, str]]:
    scales = row.scales_at(column)
    parts = zip(("scale", "zero point", "offset"), scales, strict=True)
    numbers = ", ".join(f"{name} {each[0]:.5g}" for name, each in parts if each is not None)
    used = f"{len(np.unique(block.decoded))} of {counted(len(block.levels), 'level')}"
    facts = [
        ("block", f"{counted(len(block.values), 'weight')} on {used}; {numbers}"),
        ("clamp", f"{block.clamp[0] + 0:.5g} to {block.clamp[1] + 0:.5g}"),
    ]
    if has_twin and (size := np.linalg.norm(block.values)):
        error = percent(float(np.linalg.norm(block.decoded - block.values) / size))
        lost = f"{block.clipped.sum()} clipped, {block.zeroed.sum()} turned into 0"
        facts += [("error", f"{error} of the weights' root mean square; {lost}")]
    return facts
