"""What people do with a file, and how to tell a fault of qlab's from a fair refusal."""

import json
import re
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

import qlab
from fuzzing.cases import Case

SECONDS_TO_COMPILE = 30
_LONGEST_MESSAGE = 20_000  # characters
_SAFETY_NET = re.compile(r" raised \w+(:| on) ")  # how the core reports a crash inside a plugin
_TEXT = "We'll see the 12 cafés,\nthen the end."


@dataclass(frozen=True)
class Fault:
    """Something that no file may cause. Faults with one `kind` most likely have one cause."""

    kind: str
    details: str


@dataclass
class Trial:
    """The uses of one case: which of them worked, and the faults. Each use may take `seconds`."""

    seconds: float
    worked: set[str] = field(default_factory=set)
    faults: list[Fault] = field(default_factory=list)

    def attempt(self, use: str, action: Callable[[], Any], extra_seconds: float = 0) -> Any:
        """Give the action's result, or None if it fails."""
        result, started = None, time.process_time()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", qlab.DataWarning)
            try:
                result = action()
                self.worked.add(use)
            except qlab.Error as refusal:
                if _SAFETY_NET.search(message := str(refusal)):
                    self.faults.append(_crash(refusal.__cause__ or refusal))
                elif len(message) > _LONGEST_MESSAGE:
                    self.faults.append(Fault(f"an endless message: {message[-40:]}", message[:500]))
            except KeyboardInterrupt:
                raise
            except BaseException as crash:  # a panic in a library's Rust is no Exception
                self.faults.append(_crash(crash))
        for each in caught:
            kind = f"{each.category.__name__} at {Path(each.filename).name}:{each.lineno}"
            self.faults.append(Fault(kind, f"{use}: {each.message}"))
        if (spent := time.process_time() - started) > self.seconds + extra_seconds:
            self.faults.append(Fault(f"slow {use}", f"{spent:.0f} s"))
        return result


def tried(case: Case, *, compiles: bool = True, draws: bool = True, seconds: float = 5) -> Trial:
    """Load a case, and use it in every way. Compiling and drawing take longer than all the rest."""
    trial = Trial(seconds)
    with tempfile.TemporaryDirectory() as folder:
        path = case.write(Path(folder, "case"))
        if case.graph:
            _use_samples(trial, path, case.graph)
        elif graph := trial.attempt("load", lambda: qlab.load(path)):
            _use_model(trial, graph, Path(folder, f"saved{path.suffix or '.gguf'}"))
            if compiles:
                trial.attempt("numba", partial(_run, graph, "numba"), SECONDS_TO_COMPILE)
            if draws:
                trial.attempt("draw", partial(_draw, graph))
    return trial


def _use_samples(trial: Trial, path: Path, graph: qlab.Graph) -> None:
    run = partial(qlab.run, graph, backend="numpy")
    if (samples := trial.attempt("load", lambda: qlab.load_data(path, graph))) is not None:
        trial.attempt("run", lambda: run(samples))
    trial.attempt("stream", lambda: run(qlab.stream_data(path.parent, graph)))
    if graph.language:
        trial.attempt("path", lambda: qlab.text_windows(graph, path))


def _use_model(trial: Trial, graph: qlab.Graph, copy: Path) -> None:
    trial.attempt("show", lambda: (repr(graph), json.dumps(graph.to_dict())))
    trial.attempt("info", lambda: repr(qlab.info(graph)))
    trial.attempt("audit", lambda: repr(qlab.audit(graph)))
    for name in ("remove-trivial-activation", "fold-qdq"):
        trial.attempt(name, partial(qlab.transform, graph, name))
    if language := graph.language:
        trial.attempt("text", lambda: language.decode(qlab.text_windows(graph, _TEXT)))
    first = trial.attempt("run", partial(_run, graph, "numpy"))
    trial.attempt("save", lambda: qlab.save(graph, copy))
    if first is None or "save" not in trial.worked:
        return
    # What has run and was saved must load again, and give the same values.
    again = trial.attempt("run again", lambda: _run(qlab.load(copy), "numpy"))
    if again is None or list(map(_content, first.outputs)) != list(map(_content, again.outputs)):
        ops = " ".join(sorted({node.op for node in graph.nodes})[:5])
        trial.faults.append(Fault(f"saving changes {ops}", f"{first}\n{again}"))


def _content(array: qlab.Array) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def inputs_for(graph: qlab.Graph) -> dict[str, qlab.Array]:
    """Give each input the values 0, 1, 2, 0, ..., with 2 for any open size."""
    inputs = {}
    for tensor in map(graph.tensors.__getitem__, graph.inputs):
        shape = [2 if size is None else size for size in tensor.shape or ()]
        qlab.current_limits().check_array(shape, 8, "the fuzzer's input")
        inputs[tensor.name] = np.resize(np.arange(3).astype(tensor.dtype), shape)
    return inputs


def _run(graph: qlab.Graph, backend: str) -> qlab.Result:
    return qlab.prepare(graph, backend=backend)(inputs_for(graph))


def _draw(graph: qlab.Graph) -> None:
    qlab.plot.graph_svg(graph)
    qlab.plot.ranges(graph).savefig(BytesIO(), format="svg")


def _crash(crash: BaseException) -> Fault:
    frames = traceback.extract_tb(crash.__traceback__)
    last = ([frame for frame in frames if "qlab" in frame.filename] or frames)[-1]
    kind = f"{type(crash).__name__} at {Path(last.filename).name}:{last.lineno}"
    return Fault(kind, "".join(traceback.format_exception(crash, limit=-4))[-2000:])
