"""What number formats do to one tensor: their cost, their error, and each block's clamp."""
