"""`qlab.explain`: one output value, step by step."""
