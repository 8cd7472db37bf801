"""Facts about a model that need no data: its ranges, its weights, and its share of integer ops."""
