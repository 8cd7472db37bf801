"""`qlab.compare` for language models: perplexity, divergence, and the harm of each tensor."""
