"""For each op: the checks, and the choice of a compiled loop and its constants."""
