"""Running a graph: choosing kernels, batching samples and sharing them among threads."""

from qlab.runtime.batches import samples_of
from qlab.runtime.computable import computable_tensors
from qlab.runtime.planning import Planner, plan
from qlab.runtime.result import Result
from qlab.runtime.runner import Runner, prepare, run

__all__ = [
    "Planner",
    "Result",
    "Runner",
    "computable_tensors",
    "plan",
    "prepare",
    "run",
    "samples_of",
]
