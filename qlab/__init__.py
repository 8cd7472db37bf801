"""qlab: a glass box for quantized neural networks.

The public API is the names below, and the subpackages `quant`, `plot`, `widgets`, `examples`,
`exercises` and `testing`.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from qlab import examples, quant
from qlab.analysis.audit.result import Audit
from qlab.analysis.audit.run import audit
from qlab.analysis.compare.language.result import LanguageComparison, TensorHarm
from qlab.analysis.compare.language.scores import Estimate, WindowScores
from qlab.analysis.compare.result import Comparison, LayerError
from qlab.analysis.compare.run import compare
from qlab.analysis.diff.result import Diff
from qlab.analysis.diff.run import diff
from qlab.analysis.explain.result import Explanation
from qlab.analysis.explain.run import explain
from qlab.analysis.info.result import Info, NodeInfo
from qlab.analysis.info.run import info
from qlab.analysis.profile.outliers import Outliers
from qlab.analysis.profile.result import Profile, TensorProfile
from qlab.analysis.profile.run import profile
from qlab.analysis.verify.result import Verification
from qlab.analysis.verify.run import verify
from qlab.course.source import Source, source
from qlab.data import load_data, stream_data
from qlab.data.model_files import load, save
from qlab.graph import ABSENT, Graph, Language, Node, OpenSize, Patch, Shape, Tensor, cut_out
from qlab.hookspecs import hookimpl
from qlab.html_report.page import report
from qlab.quant import Encoded, NumberFormat, QuantParams
from qlab.quantizer.run import quantize
from qlab.records import (
    Arithmetic,
    Attr,
    AuditRule,
    Calibrator,
    Check,
    DataReader,
    DataRequest,
    Decision,
    Declined,
    Finding,
    Format,
    Gradient,
    GraphView,
    Input,
    Joinable,
    Kernel,
    Menu,
    Method,
    OpDef,
    Operand,
    Pass,
    PassExample,
    Pipeline,
    Plan,
    Restriction,
    Rounding,
    Site,
    Slider,
    Spelling,
    ViewDef,
    Watch,
    audit_rule,
    gradient,
    pass_example,
    rule,
)
from qlab.registry import Registry, block, current_registry, register, unregister
from qlab.registry.decorators import kernel, op, plan_over_reals
from qlab.registry.number_formats import encode, number_format, unpack
from qlab.rewrite import Trace, transform
from qlab.rewrite.builder import Builder, PatchBuilder
from qlab.runtime import (
    InputsByRole,
    Result,
    Runner,
    computable_tensors,
    constant_tensors,
    encoded_weights,
    inputs_by_role,
    plan,
    planned_floats,
    prepare,
    run,
    samples_of,
)
from qlab.runtime.shapes import infer, infer_node
from qlab.runtime.text_data import text_windows
from qlab.support.errors import DataWarning, Error, QualityWarning
from qlab.support.frozen import Array
from qlab.support.limits import Limits, current_limits, set_limits
from qlab.support.mapping import FileContent, map_file
from qlab.support.progress import progress
from qlab.training.run import finetune

if TYPE_CHECKING:
    from qlab import exercises as exercises
    from qlab import plot as plot
    from qlab import testing as testing
    from qlab import widgets as widgets

__version__ = "0.1.0"

__all__ = [
    "ABSENT",
    "Arithmetic",
    "Array",
    "Attr",
    "Audit",
    "AuditRule",
    "Builder",
    "Calibrator",
    "Check",
    "Comparison",
    "DataReader",
    "DataRequest",
    "DataWarning",
    "Decision",
    "Declined",
    "Diff",
    "Encoded",
    "Error",
    "Estimate",
    "Explanation",
    "FileContent",
    "Finding",
    "Format",
    "Gradient",
    "Graph",
    "GraphView",
    "Info",
    "Input",
    "InputsByRole",
    "Joinable",
    "Kernel",
    "Language",
    "LanguageComparison",
    "LayerError",
    "Limits",
    "Menu",
    "Method",
    "Node",
    "NodeInfo",
    "NumberFormat",
    "OpDef",
    "OpenSize",
    "Operand",
    "Outliers",
    "Pass",
    "PassExample",
    "Patch",
    "PatchBuilder",
    "Pipeline",
    "Plan",
    "Profile",
    "QualityWarning",
    "QuantParams",
    "Registry",
    "Restriction",
    "Result",
    "Rounding",
    "Runner",
    "Shape",
    "Site",
    "Slider",
    "Source",
    "Spelling",
    "Tensor",
    "TensorHarm",
    "TensorProfile",
    "Trace",
    "Verification",
    "ViewDef",
    "Watch",
    "WindowScores",
    "audit",
    "audit_rule",
    "block",
    "compare",
    "computable_tensors",
    "constant_tensors",
    "current_limits",
    "current_registry",
    "cut_out",
    "diff",
    "encode",
    "encoded_weights",
    "examples",
    "explain",
    "finetune",
    "gradient",
    "hookimpl",
    "infer",
    "infer_node",
    "info",
    "inputs_by_role",
    "kernel",
    "load",
    "load_data",
    "map_file",
    "number_format",
    "op",
    "pass_example",
    "plan",
    "plan_over_reals",
    "planned_floats",
    "prepare",
    "profile",
    "progress",
    "quant",
    "quantize",
    "register",
    "report",
    "rule",
    "run",
    "samples_of",
    "save",
    "set_limits",
    "source",
    "stream_data",
    "text_windows",
    "transform",
    "unpack",
    "unregister",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    # matplotlib and ipywidgets take longer to import than all the rest.
    if name in ("exercises", "plot", "testing", "widgets"):
        return import_module(f"qlab.{name}")
    raise AttributeError(f"module 'qlab' has no attribute {name!r}")
