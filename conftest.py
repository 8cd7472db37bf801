"""Settings for all tests. This file is at the root so that the notebooks' kernels get them too."""

import os

# On a slow machine, a progress bar would land in a notebook's output.
os.environ["QLAB_PROGRESS"] = "0"
