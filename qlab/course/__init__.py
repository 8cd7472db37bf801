"""The course: its lessons, and the source that they teach."""
