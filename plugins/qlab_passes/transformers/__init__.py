"""Passes for transformers: they recognize the parts, and decide what stays in float."""
