"""`qlab.audit`: the faults that show in a model itself."""
