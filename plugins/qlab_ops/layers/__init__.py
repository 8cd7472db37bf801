"""Ops that combine many values into each output: convolutions, dense layers, pools and the like."""
