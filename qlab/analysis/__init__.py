"""Finding things out about a graph. Nothing here draws.

Each tool has a folder. Its function is in run.py, and what that gives is in result.py.
"""
