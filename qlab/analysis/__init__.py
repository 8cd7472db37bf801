"""Finding things out about a graph. Nothing here draws.

Each tool has a folder. Its function is in run.py, and the class of its result is in result.py.
Words such as *stack* and *layer* are defined in docs/glossary.md.
"""
