"""What only a new process shows: the time of imports and first calls, and peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile

from workloads import Workload

_MEASURE = """
import pathlib, re, resource, time
start = time.perf_counter()
{script}
seconds = time.perf_counter() - start
status = pathlib.Path("/proc/self/status")
if status.exists():  # on Linux, getrusage would count the parent's peak too
    peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1])
else:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(seconds, peak)
"""
_QLAB = """
import numpy, qlab
graph = qlab.load({path!r})
tensor = graph.tensors[graph.inputs[0]]
qlab.run(graph, numpy.ones(({samples}, *tensor.shape[1:]), tensor.dtype), backend={backend!r})
"""
_LITERT = """
import numpy
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter({path!r}, num_threads=1)
interpreter.allocate_tensors()
(given,) = interpreter.get_input_details()
for sample in numpy.ones(({samples}, *given["shape"]), given["dtype"]):
    interpreter.set_tensor(given["index"], sample)
    interpreter.invoke()
"""


def _measure(script: str, cache: str) -> tuple[float, float]:
    """Give a script's seconds, and its peak in megabytes."""
    seconds, peak = subprocess.run(
        [sys.executable, "-c", _MEASURE.format(script=script)],
        env=os.environ | {"NUMBA_CACHE_DIR": cache},
        capture_output=True,
        check=True,
    ).stdout.split()
    return float(seconds), int(peak) / 1e6


def print_first_calls(workloads: list[Workload], rounds: int) -> None:
    """Print the time from the first import to the first answer, and the peak over a batch."""

    def script(workload: Workload, who: str, samples: int) -> str:
        template = _LITERT if who == "LiteRT" else _QLAB
        return template.format(path=str(workload.path), samples=samples, backend=who)

    with tempfile.TemporaryDirectory() as cache:
        cold, _ = _measure(script(workloads[0], "numba", 1), cache)
        print(f"\nIn a new process, seconds. First calls run one sample of {workloads[0].name}")
        print(f"  {'first call, numba, cold cache':34}{cold:6.2f}")
        for title, each in {
            "first call, numba, warm cache": script(workloads[0], "numba", 1),
            "first call, auto, warm cache": script(workloads[0], "auto", 1),
            "first call, LiteRT": script(workloads[0], "LiteRT", 1),
            "import qlab": "import qlab",
            "import numpy": "import numpy",
        }.items():
            times = [_measure(each, cache)[0] for _ in range(rounds)]
            spread = f"({min(times):.2f} to {max(times):.2f})"
            print(f"  {title:34}{statistics.median(times):6.2f} {spread}")

        rivals = ("numpy", "numba", "LiteRT")
        print("\nPeak memory of the process over a batch, MB")
        print(f"  {'':24}" + "".join(f"{who:>10}" for who in rivals))
        for workload in workloads:
            peaks = [_measure(script(workload, who, workload.samples), cache)[1] for who in rivals]
            print(f"  {workload.name:24}" + "".join(f"{peak:10.0f}" for peak in peaks))
