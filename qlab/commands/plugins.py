"""The commands about plugins."""

import json
from pathlib import Path

import click

import qlab
from qlab.commands import scaffold, shared_options
from qlab.support.text import join_words, printable, text_table

_MOST_NAMES_LISTED = 4


@click.command()
@click.option("--all", "in_full", is_flag=True, help="List every record by name.")
@shared_options.as_json
def plugins(in_full: bool, as_json: bool) -> None:
    """List the plugins: where each is from, what it provides, and what it overrides."""
    registry = qlab.current_registry()
    if as_json:
        listed = [p.to_dict() | {"overrides": registry.overridden_by(p)} for p in registry.plugins]
        click.echo(json.dumps({"plugins": listed}))
        return
    for plugin in registry.plugins:
        click.echo(printable(f"{plugin.name}, from {plugin.source}"))
        lines = {"skipped": [plugin.failure] if plugin.failure else [], **plugin.provides}
        if "kernels" in lines and not in_full:  # just their ops
            lines["kernels"] = list(dict.fromkeys(n.rsplit("/", 2)[0] for n in lines["kernels"]))
        for title, names in {**lines, "overrides": registry.overridden_by(plugin)}.items():
            shown = names if in_full or title == "overrides" else names[:_MOST_NAMES_LISTED]
            more = [f"{len(names) - len(shown)} more"] * (shown != names)
            if names:
                click.echo(printable(f"  {title}: {join_words([*shown, *more])}"))
    passes = [(each.name, each.summary) for each in registry.passes.values()]
    click.echo("\n" + text_table([("PASS", "WHAT IT DOES"), *passes]))


@click.command("new-plugin")
@click.argument("name")
def new_plugin(name: str) -> None:
    """Write ./NAME: a package with one op, one pass, tests, a README and a notebook."""
    folder = scaffold.new_plugin(name, Path())
    click.echo(f"Wrote {folder}. Next:\n  cd {folder}\n  pip install --editable . pytest\n  pytest")
