"""Putting the weights of float layers into a number format, such as q4_0 or nf4."""
