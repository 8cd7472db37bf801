"""Where a node's windows lie, in either layout."""

import math

from qlab import Declined, Operand, Shape, Site
from qlab_numba.records import Sweep, Windows

TO_CHANNELS_LAST = (0, 2, 3, 1)
_LARGEST_IMAGE = 2**28  # values, with the padding. It keeps every index far from overflowing.


def is_channels_first(site: Site) -> bool:
    """Tell whether a node works in NCHW."""
    return bool(site.attrs.get("layout") == "NCHW")


def require_image(x: Operand) -> None:
    """Decline the input of a 1-D layer."""
    if x.rank != len(TO_CHANNELS_LAST):
        raise Declined("only images with a height and a width have compiled windows")


def image_shape(site: Site, image: Operand) -> Shape:
    """Return the (height, width, channels) of a node's input or output."""
    order = TO_CHANNELS_LAST if is_channels_first(site) else range(4)
    return tuple(image.shape[axis] for axis in order)[1:]


def sweep(size: int, window: int, stride: int, dilation: int, padding: int, count: int) -> Sweep:
    """Return the path of a window that takes `count` positions."""
    # With one position the stride is unused, and may be huge in a file. So may a dilation.
    stride, dilation = stride if count > 1 else 1, dilation if window > 1 else 1
    reach = (window - 1) * dilation + 1
    span = (count - 1) * stride + reach
    return Sweep(size, window, stride, dilation, min(padding, span), count, reach, span)


def one_window(height: int, width: int, channels: int) -> Windows:
    """Return the window that covers a whole image."""
    return Windows(sweep(height, height, 1, 1, 0, 1), sweep(width, width, 1, 1, 0, 1), channels)


def windows_of(site: Site, x: Operand, window: Shape) -> Windows:
    """Return a node's windows. How many there are is already settled, by the output's shape."""
    require_image(x)
    image, grid, padding = (
        image_shape(site, x),
        image_shape(site, site.output),
        site.attrs["padding"],
    )

    def along(axis: int) -> Sweep:
        stride, dilation = site.attrs["stride"][axis], site.attrs["dilation"][axis]
        if isinstance(padding, str):
            span = (grid[axis] - 1) * stride + (window[axis] - 1) * dilation + 1
            missing = 0 if padding == "valid" else max(span - image[axis], 0)
            before = (missing + (padding == "same_lower")) // 2
        else:
            before = padding[axis]
        return sweep(image[axis], window[axis], stride, dilation, before, grid[axis])

    rows, columns = along(0), along(1)
    if (values := rows.span * columns.span * image[2]) > _LARGEST_IMAGE:
        raise Declined(f"the padded image has {values} values, too many for a compiled kernel")
    return Windows(rows, columns, image[2])


def count_images(x: Operand, windows: Windows) -> int:
    """Return how many images one sample of the input holds."""
    return math.prod(x.shape) // (windows.rows.size * windows.columns.size * windows.channels)
