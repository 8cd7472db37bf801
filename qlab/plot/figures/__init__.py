"""The matplotlib figures, one kind to a file."""
