"""The commands about plugins."""

import json

import click

import qlab
from qlab.commands import shared
from qlab.text import text_table


@click.command()
@shared.as_json
def plugins(as_json: bool) -> None:
    """List the plugins, and the passes that they bring."""
    registry = qlab.current_registry()
    if as_json:
        click.echo(json.dumps({"plugins": [plugin.to_dict() for plugin in registry.plugins]}))
        return
    rows = [(plugin.name, plugin.source, plugin.summary) for plugin in registry.plugins]
    click.echo(text_table([("PLUGIN", "FROM", "PROVIDES"), *rows]) + "\n")
    passes = [(each.name, each.summary) for each in registry.passes.values()]
    click.echo(text_table([("PASS", "WHAT IT DOES"), *passes]))
