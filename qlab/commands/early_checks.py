"""Quantizing and training can take minutes, so what would stop the saving is said first."""

import os
from collections.abc import Mapping
from typing import Any

from qlab.data.model_files import saved_size, writer_of
from qlab.graph import Graph
from qlab.registry.number_formats import number_format
from qlab.support.errors import Error
from qlab.support.storage import as_path
from qlab.support.text import join_words


def check_destination(output: str) -> None:
    """Raise unless `output` names a file format, and lies in a folder that exists."""
    writer_of(output)
    if not os.path.isdir(as_path(output).absolute().parent):  # noqa: PTH112  # it never raises
        raise Error(f"Cannot write {output}: there is no such folder.")


def check_language_job(graph: Graph, output: str, options: Mapping[str, Any]) -> None:
    """Raise unless the `output` can hold what `quantize` is asked to make of a language model."""
    writer = writer_of(output)
    if not writer.number_formats:
        return
    choices = join_words(writer.number_formats, "or")
    if options["weights"] and number_format(options["weights"]).name not in writer.number_formats:
        raise Error(f"A {writer.name} file cannot hold {options['weights']}. Choose {choices}.")
    if options["activations"] != "float":
        raise Error(f"A {writer.name} file holds only weights. Leave --activations out.")
    saved_size(graph)  # which raises if the tokenizer cannot be written
