"""Pictures of a language model: its tensors, and its text."""
