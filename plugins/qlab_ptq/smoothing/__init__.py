"""SmoothQuant: which layers share an input, how far to smooth it, and where the factors go."""
