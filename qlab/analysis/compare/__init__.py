"""`qlab.compare`: which layer of a quantized model does harm, against its float model."""
