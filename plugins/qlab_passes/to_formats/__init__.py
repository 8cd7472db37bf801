"""The passes of the pipeline "to-formats" that are its own. Its layers compute in float."""
