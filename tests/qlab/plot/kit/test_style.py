"""The colours can be read, and told apart."""

import itertools

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from qlab.plot.kit import style

# Viénot, Brettel and Mollon's matrices for the two common kinds of colour blindness, in linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protanopia": [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    "deuteranopia": [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
}


def linear(color):
    values = np.array(to_rgb(color))
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize(
    "color", [style.RANGE, style.CLAMP, style.DATA, style.HARM, style.INK, style.FAINT]
)
def test_text_has_the_contrast_that_wcag_asks_for(color):
    ink, paper = (linear(each) @ [0.2126, 0.7152, 0.0722] for each in (color, style.PAPER))
    assert (paper + 0.05) / (ink + 0.05) >= 4.5


@pytest.mark.parametrize("vision", VISIONS)
def test_range_clamp_and_data_differ(vision):
    seen = [
        255 * np.clip(VISIONS[vision] @ linear(color), 0, 1) ** (1 / 2.2)
        for color in (style.RANGE, style.CLAMP, style.DATA)
    ]
    assert all(np.linalg.norm(a - b) > 60 for a, b in itertools.combinations(seen, 2))
