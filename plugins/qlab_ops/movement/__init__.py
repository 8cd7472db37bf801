"""Ops that move, pick, repeat or store values."""
