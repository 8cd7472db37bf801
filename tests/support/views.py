"""Reading what a view has drawn, and moving its controls."""

import io

import ipywidgets
import numpy as np
from PIL import Image


def marks(view, name):
    return [mark for mark in view.figure.marks if mark.get_gid() == name]


def span(view, name):
    bar = marks(view, name)[0]
    return bar.get_x(), bar.get_x() + bar.get_width()


def curve(view, name, index=0):
    return marks(view, name)[index].get_xydata().T


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def positions(control):
    """Give every choice of a menu or switch, or both ends of a slider and some places between."""
    if isinstance(control, ipywidgets.Dropdown):
        return list(control.options)
    if isinstance(control, ipywidgets.Checkbox):
        return [False, True]
    control = getattr(control, "slider", control)
    places = np.linspace(control.min, control.max, 5)
    if isinstance(control, ipywidgets.FloatLogSlider):
        return (10**places).tolist()
    return places.astype(type(control.value)).tolist()


def sweep(view):
    """Move each visible control through its positions, giving the settings at each stop."""
    for name, start in view.settings.items():
        for value in [*positions(view.controls[name]), start]:
            control = view.controls[name]
            (control if value is start else getattr(control, "slider", control)).value = value
            yield view.settings
