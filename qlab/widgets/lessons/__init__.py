"""Views of one idea each, on small examples of their own."""
