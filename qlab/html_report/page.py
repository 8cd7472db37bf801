"""Putting the report together: its sections, and the page around them."""

from base64 import b64encode
from html import escape
from importlib.resources import files
from typing import Any

from qlab.analysis.audit.result import Audit
from qlab.analysis.audit.run import audit
from qlab.analysis.compare.result import Comparison
from qlab.analysis.compare.run import compare
from qlab.analysis.info.clamps import ranges_as_run, summarize
from qlab.analysis.info.node_ranges import NodeRange
from qlab.analysis.info.run import info
from qlab.analysis.profile.result import Profile
from qlab.analysis.profile.run import profile
from qlab.graph import Graph, check_graph
from qlab.records import Finding
from qlab.support.errors import Error
from qlab.support.replay import replayable
from qlab.support.storage import PathLike, as_path, write_file
from qlab.support.text import html_table, printable

_ROWS_PER_PICTURE = 48  # so that a picture fits a printed page
_MOST_NODES_DRAWN = 2000

# The page loads nothing and runs nothing, and tells the browser so.
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
"""


def report(
    graph: Graph,
    path: PathLike,
    data: Any = None,
    *,
    twin: Graph | None = None,
    fold: bool | None = None,
    screen: bool | None = None,
) -> None:
    """Write a page with a model's findings, size, graph and ranges.

    With `data` it has the profile too. With `twin`, the float model, it also ranks the layers.
    With `fold`, the pictures show a repeated block once. The default is as in `graph_svg`.
    `screen` is as in `compare`.
    """
    check_graph(graph)
    if as_path(path).suffix.lower() not in (".html", ".htm"):  # nor can it replace a model then
        raise Error(f"A report is a web page, so {path} must end in .html.")
    if twin is not None:
        check_graph(twin)
    if twin is not None and data is None:
        raise Error("Ranking the layers against a float model needs data too.")
    data = replayable(data) if twin else data
    profiled = None if data is None else profile(graph, data)
    comparison = compare(twin, graph, data, screen=screen) if twin else None
    sections = {
        "Findings": _findings(audit(graph), profiled, comparison),
        "Size": _size(graph),
        "Graph": _drawing(graph, fold),
        "Ranges": _ranges(graph, profiled, fold),
        "Profile": profiled._repr_html_() if profiled else "",
        "Ranking": _ranking(comparison) if comparison and comparison.layers else "",
    }
    write_file(path, _page(graph, {name: html for name, html in sections.items() if html}).encode())


def _page(graph: Graph, sections: dict[str, str]) -> str:
    title = _text(graph.name)
    style = files("qlab.html_report").joinpath("style.css").read_text("utf-8")
    links = "".join(f'<a href="#{name}">{name}</a>' for name in sections)
    parts = [
        f"{_HEAD}<style>{style}</style><title>{title}</title></head><body><h1>{title}</h1>",
        f'<p class="faint">{_text(repr(graph)[1:-1])}; arithmetic: {_text(graph.arithmetic)}</p>',
        f"<nav>{links}</nav>",
        *(
            f'<section id="{name}"><h2>{name}</h2>{html}</section>'
            for name, html in sections.items()
        ),
        "</body></html>",
    ]
    return "\n".join(parts)


def _text(words: object) -> str:
    return escape(printable(str(words)))


def _findings(found: Audit, profiled: Profile | None, comparison: Comparison | None) -> str:
    parts = []
    if comparison:
        parts.append(f"<p>{_text(comparison.summary)}. <b>{_text(comparison.verdict)}</b></p>")
    if profiled:
        parts.append(f"<p>{_text(profiled.summary)}.</p>")
        parts += [f"<p>{_text(note)}</p>" for note in profiled.outlier_notes]
    parts.append(f"<p>{_text(found.summary)}.</p>")
    return "\n".join([*parts, *map(_article, found.findings)])


def _article(finding: Finding) -> str:
    others = "".join(f"<li>{_text(f.node)}: {_text(f.message)}</li>" for f in finding.similar)
    folded = others and _folded("The others", f"<ul>{others}</ul>")
    return (
        f'<article class="{finding.severity}">'
        f"<p><b>{finding.severity}: {_text(finding.kind)}</b> at {_text(finding.place)}</p>"
        f'<p>{_text(finding.message)}</p><p class="faint">{_text(finding.advice)}</p>'
        f"{folded}</article>"
    )


def _folded(label: str, html: str) -> str:
    """Fold content on a screen. A browser prints nothing that is folded, so paper gets a copy."""
    return f'<details><summary>{label}</summary>{html}</details><div class="on-paper">{html}</div>'


def _size(graph: Graph) -> str:
    from qlab.plot import memory

    found = info(graph)
    sentences = (f"{found.summary}.", *found.uncounted, *found.notes)
    words = "".join(f"<p>{_text(sentence)}</p>" for sentence in sentences)
    if not found.nodes:
        return words
    header, *rows = found.table()
    return words + _plots([memory(found)]) + _folded("Node by node", html_table("", header, rows))


def _drawing(graph: Graph, fold: bool | None) -> str:
    from qlab.html_report.graph_parts import graph_section  # only now, since it loads matplotlib
    from qlab.plot.graph.repeats import repeats_to_fold

    repeats = repeats_to_fold(graph, fold)
    if len(graph.nodes) - sum(len(each.others()) for each in repeats) > _MOST_NODES_DRAWN:
        return f"<p>More than {_MOST_NODES_DRAWN:,} nodes are too many to draw.</p>"
    return graph_section(graph, repeats)


def _ranges(graph: Graph, profiled: Profile | None, fold: bool | None) -> str:
    from qlab.plot.figures.ranges import draw_ranges, title_of
    from qlab.plot.graph.repeats import repeats_to_fold

    rows = ranges_as_run(graph)
    repeated = {node.name for each in repeats_to_fold(graph, fold) for node in each.others()}
    harmed = {n for n, p in (profiled or {}).items() if p.harm or p.first_invalid is not None}
    unfolded = [r for r in rows if r.node.name not in repeated or harmed & set(r.node.outputs)]
    drawn = unfolded[:_MOST_NODES_DRAWN]
    pages = [drawn[i : i + _ROWS_PER_PICTURE] for i in range(0, len(drawn), _ROWS_PER_PICTURE)]
    plots = _plots([draw_ranges(page, title_of(graph, rows, page), profiled) for page in pages])
    summary = f"In the whole model, {summarize(rows)}."
    if len(unfolded) < len(rows):
        summary += " Of repeated blocks, the first is drawn, and any row that clips or has NaN."
    if len(drawn) < len(unfolded):
        summary += f" Only the first {len(drawn):,} nodes are drawn, but the table has all."
    table = html_table("", ("node", "range", "clamp"), map(_range_row, rows))
    return f"<p>{summary}</p>{plots}{_folded('As a table', table)}"


def _range_row(row: NodeRange) -> tuple[str, str, str]:
    span = row.representable
    fused = f", as part of {row.part_of}" if row.part_of else ""
    return str(row.node), f"{span[0]:.4g} to {span[1]:.4g}" if span else "", row.verdict + fused


def _ranking(comparison: Comparison) -> str:
    from qlab.plot import ranking

    header, *rows = comparison.table()
    caption = "Output dB is the model's SQNR if only this layer errs. Each bit is worth about 6 dB."
    if any(layer.is_estimate for layer in comparison.layers):
        caption += " A figure with ~ is an estimate."
    return _plots([ranking(comparison)]) + html_table(caption, header, rows)


def _plots(figures: list[Any]) -> str:
    hint = '<p class="on-phone faint">Drag the picture sideways to see all of it.</p>'
    return f'{hint}<div class="plots">{"".join(map(_picture, figures))}</div>'


def _picture(figure: Any) -> str:
    png = b64encode(figure._repr_png_()).decode()
    return f'<img alt="{_text(figure.summary)}" src="data:image/png;base64,{png}">'
