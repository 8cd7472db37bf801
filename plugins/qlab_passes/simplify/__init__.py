"""Passes that make a graph simpler, and keep what it computes."""
