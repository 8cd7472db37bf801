"""The passes that push a dequantization down the graph."""
