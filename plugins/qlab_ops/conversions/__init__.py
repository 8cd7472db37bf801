"""Between real values and codes, and between types."""
