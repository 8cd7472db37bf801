"""Views of a user's model."""
