"""One visual language: a thing has the same colour in every picture.

The hues follow Okabe and Ito's palette, which colour-blind readers can tell apart. Each also
has a shape of its own: a range is a bar, a clamp is a pair of lines, and waste is hatched.
"""

from typing import Any

RANGE = "#0072B2"  # blue: what a type can represent
RANGE_FILL = "#A9D3EE"
CLAMP = "#C24E00"  # vermilion: the bounds of an activation
DATA = "#007F5C"  # green: values that flow through the model
DATA_FILL = "#B5E3D3"
CHANGE = "#FFF0B3"  # yellow: what is selected, or has just changed
HARM = "#A8508C"  # purple: trouble that is no clipping, such as a divergence
INK = "#1F1F1F"
FAINT = "#6B6B6B"
REPEATED = "#ECECEC"  # grey: a block that stands for its repeats
RULE = "#DDDDDD"
# Pictures bring their own paper, so that they read the same in a light and a dark theme.
PAPER = "#FFFFFF"

FONT_SIZE = 9
LETTER_WIDTH = 7.0  # in pixels, on average
DPI = 100

RANGE_BAR: dict[str, Any] = {"facecolor": RANGE_FILL, "edgecolor": RANGE, "linewidth": 0.8}
WASTED_BAR: dict[str, Any] = {
    "facecolor": PAPER,
    "edgecolor": FAINT,
    "hatch": "/////",
    "linewidth": 0,
}
DATA_BAR: dict[str, Any] = {"facecolor": DATA, "linewidth": 0}
DATA_LINE: dict[str, Any] = {"color": DATA, "linewidth": 2.4}
# A second way to compute the same thing. It is dashed, so that the first shows through.
SECOND_LINE: dict[str, Any] = {"color": INK, "linewidth": 1.1, "linestyle": (0, (4, 3))}
BOUND_LINE: dict[str, Any] = {"color": CLAMP, "linewidth": 1.4}
