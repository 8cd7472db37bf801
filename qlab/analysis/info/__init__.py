"""Facts about a model that need no data: its size, its ranges, and its share of integer ops."""
