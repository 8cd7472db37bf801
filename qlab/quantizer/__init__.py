"""`qlab.quantize`: from a float model to an integer one."""
