"""Rounding a measured error for a `Check`, so that a trace reads the same on every machine."""


def in_three_digits(value: float) -> float:
    """Return a number to three significant digits. Later ones differ between processors."""
    return float(f"{value:.3g}")
