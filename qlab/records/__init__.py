"""The records that plugins hand to the core."""

from qlab.records.arithmetic import Arithmetic, Method, Restriction, Rounding
from qlab.records.audits import SEVERITIES, AuditRule, Finding, audit_rule
from qlab.records.data_readers import DataReader, DataRequest
from qlab.records.decisions import Check, Decision
from qlab.records.error_context import at_node, blaming
from qlab.records.extensions import Calibrator, Format
from qlab.records.gradients import Gradient, gradient
from qlab.records.kernels import UNWATCHED, Declined, Joinable, Kernel, Plan, Run, Site, Watch
from qlab.records.ops import Attr, Input, OpDef, Operand, Spelling, broadcast_shape
from qlab.records.pass_examples import Menu, PassExample, Slider, pass_example
from qlab.records.passes import GraphView, Pass, Pipeline, rule
from qlab.records.views import ViewDef

__all__ = [
    "SEVERITIES",
    "UNWATCHED",
    "Arithmetic",
    "Attr",
    "AuditRule",
    "Calibrator",
    "Check",
    "DataReader",
    "DataRequest",
    "Decision",
    "Declined",
    "Finding",
    "Format",
    "Gradient",
    "GraphView",
    "Input",
    "Joinable",
    "Kernel",
    "Menu",
    "Method",
    "OpDef",
    "Operand",
    "Pass",
    "PassExample",
    "Pipeline",
    "Plan",
    "Restriction",
    "Rounding",
    "Run",
    "Site",
    "Slider",
    "Spelling",
    "ViewDef",
    "Watch",
    "at_node",
    "audit_rule",
    "blaming",
    "broadcast_shape",
    "gradient",
    "pass_example",
    "rule",
]
