"""What people do with a model file, and how to tell a fault of qlab's from a fair refusal."""

import json
import re
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from fuzz_mutations import suffix_of

import qlab

_SECONDS_TO_COMPILE = 30
_LONGEST_MESSAGE = 20_000  # characters
_SAFETY_NET = re.compile(r" raised \w+: ")  # how the core reports a crash inside a plugin


@dataclass(frozen=True)
class Fault:
    """Something that no file may cause. Faults with one `kind` most likely have one cause."""

    kind: str
    details: str


def faults_of(content: bytes, *, draws: bool = True, seconds: float = 5) -> list[Fault]:
    """Load a file and use it in every way. Each use may take `seconds`."""
    faults: list[Fault] = []
    attempt = partial(_attempt, faults, seconds)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"model{suffix_of(content)}"
        path.write_bytes(content)
        if (graph := attempt("load", lambda: qlab.load(path))) is None:
            return faults
        attempt("show", lambda: (repr(graph), json.dumps(graph.to_dict())))
        attempt("numpy", partial(_run, graph, "numpy"))
        _attempt(faults, seconds + _SECONDS_TO_COMPILE, "numba", partial(_run, graph, "numba"))
        if language := graph.language:
            attempt("text", lambda: language.decode(qlab.text_windows(graph, "To be, or not")))
            attempt("info", lambda: repr(qlab.info(graph)))
        attempt("audit", lambda: repr(qlab.audit(graph)))
        attempt("graph_svg", lambda: qlab.plot.graph_svg(graph))
        if draws:
            attempt("ranges", lambda: qlab.plot.ranges(graph).savefig(BytesIO(), format="svg"))
        for name in ("remove-trivial-activation", "fold-qdq"):
            attempt(name, partial(qlab.transform, graph, name))
        attempt("save", lambda: qlab.save(graph, path))
    return faults


def _run(graph: qlab.Graph, backend: str) -> qlab.Result:
    runner, inputs = qlab.prepare(graph, backend=backend), {}
    for tensor in map(graph.tensors.__getitem__, graph.inputs):
        shape = [1 if size is None else size for size in tensor.shape or ()]
        qlab.current_limits().check_array(shape, 8, "the fuzzer's input")
        inputs[tensor.name] = np.resize(np.arange(3).astype(tensor.dtype), shape)
    return runner(inputs)


def _attempt(faults: list[Fault], seconds: float, use: str, action: Callable[[], Any]) -> Any:
    """Give the action's result, or None if it fails."""
    result, started = None, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = action()
        except qlab.Error as refusal:
            if _SAFETY_NET.search(message := str(refusal)):
                faults.append(_crash(refusal.__cause__ or refusal))
            elif len(message) > _LONGEST_MESSAGE:
                faults.append(Fault(f"an endless message from {use}", message[:500]))
        except Exception as crash:
            faults.append(_crash(crash))
    faults += [
        Fault(f"{w.category.__name__} at {Path(w.filename).name}:{w.lineno}", f"{use}: {w.message}")
        for w in caught
    ]
    if (spent := time.process_time() - started) > seconds:
        faults.append(Fault(f"slow {use}", f"{spent:.0f} s"))
    return result


def _crash(crash: BaseException) -> Fault:
    frames = traceback.extract_tb(crash.__traceback__)
    last = ([frame for frame in frames if "qlab" in frame.filename] or frames)[-1]
    kind = f"{type(crash).__name__} at {Path(last.filename).name}:{last.lineno}"
    return Fault(kind, "".join(traceback.format_exception(crash, limit=-6)))
