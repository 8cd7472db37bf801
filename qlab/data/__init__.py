"""Data in files, as people have it."""

from qlab.data.arrays import RAW_SUFFIXES, read_arrays, write_arrays
from qlab.data.loading import load_data
from qlab.data.tables import write_table

__all__ = ["RAW_SUFFIXES", "load_data", "read_arrays", "write_arrays", "write_table"]
