"""Small things that everything uses: errors, limits, progress, files and text."""
