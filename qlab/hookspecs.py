"""The hooks that a plugin can implement.

Each hook takes no argument and returns records. It is called once, when the plugin is first
needed, so no hook runs per node. Where two plugins give a record of the same name, one from
`qlab.register` wins over an installed one, which wins over a built-in one. Among those from
`qlab.register` the latest wins, and among installed ones the first by name.
"""

# Specifications have no bodies.
# mypy: disable-error-code="empty-body"

from collections.abc import Iterable
from typing import Any

import pluggy

from qlab.quant import NumberFormat
from qlab.records import (
    Arithmetic,
    AuditRule,
    Calibrator,
    DataReader,
    Format,
    Gradient,
    Kernel,
    OpDef,
    Pass,
    Pipeline,
    ViewDef,
)

PROJECT = "qlab"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def qlab_ops() -> Iterable[OpDef]:
    """Give op definitions. A node whose op has none is opaque: it loads, but cannot run."""


@hookspec
def qlab_kernels() -> Iterable[Kernel]:
    """Give kernels. They add up: all for one op are tried, in order, until one does not decline."""


@hookspec
def qlab_gradients() -> Iterable[Gradient]:
    """Give gradients, one per op. `qlab.finetune` can only train through an op that has one."""


@hookspec
def qlab_passes() -> Iterable[Pass | Pipeline]:
    """Give passes and pipelines for `qlab.transform`. The two share one set of names."""


@hookspec
def qlab_formats() -> Iterable[Format]:
    """Give file formats. `qlab.load` takes the first that recognizes a file's bytes."""


@hookspec
def qlab_number_formats() -> Iterable[NumberFormat]:
    """Give number formats, for `qlab.encode` and for `qlab.quantize(..., weights=name)`."""


@hookspec
def qlab_arithmetics() -> Iterable[Arithmetic]:
    """Give arithmetic profiles, which `qlab.run(..., arithmetic=name)` chooses from."""


@hookspec
def qlab_audits() -> Iterable[AuditRule]:
    """Give audit rules, one per kind of finding."""


@hookspec
def qlab_calibrators() -> Iterable[Calibrator]:
    """Give calibrators, which choose a tensor's range from data."""


@hookspec
def qlab_data_readers() -> Iterable[DataReader]:
    """Give readers of data files. `qlab.load_data` takes the first that recognizes a file."""


@hookspec
def qlab_views() -> Iterable[ViewDef]:
    """Give views: functions for `qlab.widgets`, or a notebook's picture of a graph or a diff."""


RECORD_TYPES: dict[str, tuple[type[Any], ...]] = {
    "qlab_ops": (OpDef,),
    "qlab_kernels": (Kernel,),
    "qlab_gradients": (Gradient,),
    "qlab_passes": (Pass, Pipeline),
    "qlab_formats": (Format,),
    "qlab_number_formats": (NumberFormat,),
    "qlab_arithmetics": (Arithmetic,),
    "qlab_audits": (AuditRule,),
    "qlab_calibrators": (Calibrator,),
    "qlab_data_readers": (DataReader,),
    "qlab_views": (ViewDef,),
}
