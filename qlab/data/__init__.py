"""Reading and writing files: samples from arrays, images, sounds and tables, and models."""

from qlab.data.arrays import read_arrays
from qlab.data.loading import load_data, stream_data
from qlab.data.raw import RAW_SUFFIXES
from qlab.data.writing import write_arrays, write_table

__all__ = ["RAW_SUFFIXES", "load_data", "read_arrays", "stream_data", "write_arrays", "write_table"]
