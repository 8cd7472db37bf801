"""Drawing a graph as boxes and arrows."""
