"""Arithmetic, comparisons and functions, on each value by itself."""
