"""The passes that take a float graph to integers: ranges, parameters, then codes."""
