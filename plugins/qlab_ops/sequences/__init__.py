"""Layers that relate the tokens or the time steps of a sequence to one another."""
