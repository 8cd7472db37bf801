"""Finding the float tensors that are no measurements, and that rounding would therefore break.

Each file finds one kind, by following tensors to their uses. `keep-exact-values` applies them.
"""
