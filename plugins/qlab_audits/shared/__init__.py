"""What several audit rules share."""
