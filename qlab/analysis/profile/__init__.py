"""`qlab.profile`: how each tensor's values lie against its clamp, on data."""
