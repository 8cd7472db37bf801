"""The Llama family: its settings, its nodes, its weights and its tokenizers."""
