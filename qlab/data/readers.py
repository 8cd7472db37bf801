"""The plugin with the built-in data readers."""

from qlab.data import arrays, images, raw, tables, text, wav
from qlab.hookspecs import hookimpl
from qlab.records import DataReader


@hookimpl
def qlab_data_readers() -> list[DataReader]:
    """Return the readers. The first that recognizes a file reads it, so the surest come first.

    Text counts only for a language model, for which wiki.test.raw is no file of raw values.
    """
    return [arrays.READER, text.READER, wav.READER, images.READER, raw.READER, tables.READER]
