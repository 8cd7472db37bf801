"""Python code as coloured HTML that reads in a light and in a dark theme."""

from html import escape

# By Pygments' kind of token: JupyterLab's name for its colour, which follows the theme, and a
# colour of middle brightness for other viewers.
_COLOURS = {
    "Token.Comment": ("comment", "#6f8585"),
    "Token.Keyword": ("keyword", "#2e9147"),
    "Token.Operator.Word": ("keyword", "#2e9147"),
    "Token.Literal.String": ("string", "#cf5c3a"),
    "Token.Literal.Number": ("number", "#2e9147"),
    "Token.Name.Function": ("def", "#3b80dd"),
    "Token.Name.Decorator": ("meta", "#a562d8"),
}
_LOOK = "margin:0.3em 0 1em;line-height:1.35;white-space:pre;overflow-x:auto;background:none"


def highlighted(code: str) -> str:
    """Return a <pre> element with the code. All text is escaped."""
    from pygments.lexers.python import PythonLexer  # only now, so that `import qlab` stays quick

    spans = (_coloured(str(kind), text) for kind, text in PythonLexer().get_tokens(code))
    return f'<pre style="{_LOOK}">{"".join(spans)}</pre>'


def _coloured(kind: str, text: str) -> str:
    for family, (name, fallback) in _COLOURS.items():
        if kind.startswith(family):
            colour = f"var(--jp-mirror-editor-{name}-color,{fallback})"
            return f'<span style="color:{colour}">{escape(text)}</span>'
    return escape(text)
