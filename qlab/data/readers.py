"""The plugin with the built-in data readers."""

from qlab.data import arrays, images, raw, tables, text, wav
from qlab.hookspecs import hookimpl
from qlab.records import DataReader


@hookimpl
def qlab_data_readers() -> list[DataReader]:
    """Return the readers. The first that recognizes a file reads it, so the surest come first."""
    return [arrays.READER, wav.READER, images.READER, raw.READER, text.READER, tables.READER]
