"""What each runtime refuses, or gets wrong. The tests hold every entry to the real runtime."""
