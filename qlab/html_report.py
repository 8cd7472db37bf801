"""One self-contained HTML page about a model, to send to a colleague."""

from base64 import b64encode
from html import escape
from typing import Any

from qlab.analysis.audit.result import Audit
from qlab.analysis.audit.run import audit
from qlab.analysis.compare.result import Comparison
from qlab.analysis.compare.run import compare
from qlab.analysis.load_time_rewrites import as_its_runtime_runs_it
from qlab.analysis.profile.result import Profile
from qlab.analysis.profile.run import profile
from qlab.graph import Graph, check_graph
from qlab.records import Finding
from qlab.support.errors import Error
from qlab.support.replay import replayable
from qlab.support.storage import PathLike, as_path, write_file
from qlab.support.text import html_table, printable

_ROWS_PER_PICTURE, _MOST_NODES_DRAWN = 200, 2000

# The page loads nothing and runs nothing, and tells the browser so.
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1f1f1f; background: #fff;
  max-width: 76em; margin: 2em auto; padding: 0 1em }
h1 { overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
table { border-collapse: collapse }
th, td { padding: .25em 1.2em .25em 0; border-top: 1px solid #ddd; vertical-align: top }
img { max-width: 100%; display: block }
article { border-left: 5px solid #a9d3ee; padding: .1em .8em; margin: .7em 0 }
article p { margin: .2em 0 }
.warning { border-color: #e69f00 } .error { border-color: #c24e00 } .faint { color: #6b6b6b }
</style>"""


def report(graph: Graph, path: PathLike, data: Any = None, *, twin: Graph | None = None) -> None:
    """Write a page with a model's findings, graph and ranges.

    With `data` it has the profile too. With `twin`, the float model, it also ranks the layers.
    """
    check_graph(graph)
    if as_path(path).suffix.lower() not in (".html", ".htm"):  # nor can it replace a model then
        raise Error(f"A report is a web page, so {path} must end in .html.")
    if twin is not None:
        check_graph(twin)
    if twin is not None and data is None:
        raise Error("Ranking the layers against a float model needs data too.")
    data = replayable(data) if twin else data
    running = as_its_runtime_runs_it(graph)
    profiled = None if data is None else profile(running, data)
    comparison = compare(twin, graph, data) if twin else None
    sections = {
        "Findings": _findings(audit(graph), profiled, comparison),
        "Graph": _drawing(graph),
        "Ranges": _ranges(running, profiled),
        "Profile": profiled._repr_html_() if profiled else "",
        "Ranking": _ranking(comparison) if comparison else "",
    }
    title = _text(graph.name)
    parts = [f"{_HEAD}<title>{title}</title></head><body><h1>{title}</h1>"]
    parts += [
        f'<p class="faint">{_text(repr(graph)[1:-1])}; arithmetic: {_text(graph.arithmetic)}</p>'
    ]
    parts += [f"<h2>{name}</h2>{content}" for name, content in sections.items() if content]
    write_file(path, "\n".join([*parts, "</body></html>"]).encode())


def _text(words: object) -> str:
    return escape(printable(str(words)))


def _findings(found: Audit, profiled: Profile | None, comparison: Comparison | None) -> str:
    parts = []
    if comparison:
        parts.append(f"<p>{_text(comparison.summary)}. <b>{_text(comparison.verdict)}</b></p>")
    if profiled:
        parts.append(f"<p>{_text(profiled.summary)}.</p>")
    parts.append(f"<p>{_text(found.summary)}.</p>")
    return "\n".join([*parts, *map(_article, found.findings)])


def _article(finding: Finding) -> str:
    others = "".join(f"<li>{_text(f.node)}: {_text(f.message)}</li>" for f in finding.similar)
    folded = others and f"<details><summary>The others</summary><ul>{others}</ul></details>"
    return (
        f'<article class="{finding.severity}">'
        f"<p><b>{finding.severity}: {_text(finding.kind)}</b> at {_text(finding.place)}</p>"
        f'<p>{_text(finding.message)}</p><p class="faint">{_text(finding.advice)}</p>'
        f"{folded}</article>"
    )


def _drawing(graph: Graph) -> str:
    from qlab.plot.graph.diagrams import graph_html  # only now, since it loads matplotlib

    if len(graph.nodes) > _MOST_NODES_DRAWN:
        return f"<p>More than {_MOST_NODES_DRAWN:,} nodes are too many to draw.</p>"
    return graph_html(graph)


def _ranges(graph: Graph, profiled: Profile | None) -> str:
    from qlab.plot import ranges

    shown = range(min(len(graph.nodes), _MOST_NODES_DRAWN))
    pages = [shown[start : start + _ROWS_PER_PICTURE] for start in shown[::_ROWS_PER_PICTURE]]
    return "".join(_picture(ranges(graph, profiled, nodes=page)) for page in pages)


def _ranking(comparison: Comparison) -> str:
    from qlab.plot import ranking

    header, *rows = comparison.table()
    caption = "Output dB is the model's SQNR if only this layer errs. Each bit is worth about 6 dB."
    return _picture(ranking(comparison)) + html_table(caption, header, rows)


def _picture(figure: Any) -> str:
    png = b64encode(figure._repr_png_()).decode()
    return f'<img alt="{_text(figure.summary)}" src="data:image/png;base64,{png}">'
