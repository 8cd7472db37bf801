"""Cross-layer equalization, which prepares a float model for one scale per tensor."""
