"""Running a graph: choosing kernels, batching samples and sharing them among threads."""

from qlab.runtime.batches import samples_of
from qlab.runtime.planning import Planner, plan
from qlab.runtime.queries import (
    InputsByRole,
    computable_tensors,
    constant_tensors,
    encoded_weights,
    inputs_by_role,
    planned_floats,
)
from qlab.runtime.result import Result
from qlab.runtime.runner import Runner, prepare, run

__all__ = [
    "InputsByRole",
    "Planner",
    "Result",
    "Runner",
    "computable_tensors",
    "constant_tensors",
    "encoded_weights",
    "inputs_by_role",
    "plan",
    "planned_floats",
    "prepare",
    "run",
    "samples_of",
]
