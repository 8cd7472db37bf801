"""Hugging Face folders. Each is read as the GGUF file that it would be converted to."""
