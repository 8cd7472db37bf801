"""Sphinx's settings for the site. Nothing in it may need a server, a kernel or another host."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx import addnodes

project = html_title = "qlab"
extensions = ["myst_nb"]

myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 4

nb_execution_mode = "off"
nb_ipywidgets_js = {}
nb_mime_priority_overrides = [
    ("html", "application/vnd.jupyter.widget-view+json", None),
    ("html", "application/javascript", None),
    ("html", "image/png", 0),
]

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["qlab.css"]
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = False
html_show_search_summary = False  # it fetches each page, which a browser forbids for file://

# The pages whose tables have a row for each term, pass or other name.
_PAGES_OF_NAMES = {f"docs/{name}" for name in ("glossary", "passes", "ops", "audits", "api")}


def write_mathml(writer, formula):
    """Write a formula as MathML, which browsers draw with no script and no font to fetch."""
    is_block = isinstance(formula, nodes.math_block)
    mathml = convert(formula.astext(), display="block" if is_block else "inline")
    writer.body.append(f'<div class="formula">{mathml}</div>' if is_block else mathml)
    raise nodes.SkipNode


def index_names(app, page):
    """Put the name that starts a table's row in the index, so that search leads to that row."""
    if app.env.docname not in _PAGES_OF_NAMES:
        return
    for row in list(page.findall(nodes.row)):
        for name in list(row[0].findall(lambda n: isinstance(n, nodes.strong | nodes.literal))):
            term = name.astext().partition("(")[0]
            row["ids"] = row["ids"] or [f"row-{app.env.new_serialno('row')}"]
            row[0] += addnodes.index(entries=[("single", term, row["ids"][0], "main", None)])


def setup(app):
    """Add the two functions above to Sphinx."""
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("doctree-read", index_names, priority=400)  # before Sphinx collects the index
