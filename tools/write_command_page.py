"""Write docs/command-line.md from the commands' own help.

python tools/write_command_page.py > docs/command-line.md
"""

import sys

import click

from qlab.cli import commands

HEAD = """# The command line

<!-- Written by tools/write_command_page.py. -->

MODEL is a model file, or the name of a bundled example such as `digits-int8`. [Data](data.md) says
how `--input` and `--data` are read.

| exit status | means |
|---|---|
| 0 | done |
| 1 | a threshold was crossed: `audit --fail-on`, `profile --max-clipped` or `compare --min-…` |
| 2 | an error, which is one line on standard error |
| 130 | interrupted |

Every file is written whole or not at all, and no command replaces a file that it reads. In a CSV
file, a name that a spreadsheet would take for a formula starts with an apostrophe.

| environment variable | does |
|---|---|
| `QLAB_PROGRESS` | 0 hides the progress bars, and 1 shows them in a pipe too |
| `QLAB_BLOCK` | lists [plugins](plugins.md) to leave out |
| `QLAB_LIMITS` | changes the [limits](limits.md) on a model's size |
"""


def section(name: str, command: click.Command) -> str:
    """Give a command's usage, its summary and its options."""
    context = click.Context(command)
    usage = " ".join(["qlab", name, *command.collect_usage_pieces(context)])
    records = filter(
        None,
        (
            each.get_help_record(context)
            for each in command.params
            if isinstance(each, click.Option)
        ),
    )
    rows = [
        "| `{}` | {} |".format(*(cell.replace("|", "\\|") for cell in each)) for each in records
    ]
    options = ["| option | meaning |\n|---|---|", *rows, ""] if rows else []
    summary = click.unstyle(" ".join((command.help or "").split()))
    return "\n".join([f"## {name}\n\n`{usage}`\n\n{summary}\n", *options])


def table() -> str:
    """Give the page."""
    return "\n".join([HEAD, *(section(*each) for each in commands.commands.items())])


if __name__ == "__main__":
    sys.stdout.write(table())
