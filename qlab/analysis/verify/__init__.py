"""`qlab.verify`: whether each pass kept its guarantee."""
