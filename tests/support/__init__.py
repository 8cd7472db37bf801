"""What the tests share: the real runtimes, one-op files, and the corpus of real models."""
