"""The passes that find the integer ops between quantize and dequantize nodes."""
