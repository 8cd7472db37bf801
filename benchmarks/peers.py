"""LiteRT on one thread, used as well as it can be."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from timing import Stopwatch

from qlab import Array

_RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.AUTO,
}
_BATCH_SIZES = (1, 8)

Peer = Callable[[Array], Array]


def litert(path: Path, kernels: str, batch: int = 1, histograms: bool = False) -> Peer:
    """Give a function from samples to outputs, or to the histograms of every computed tensor."""
    interpreter = Interpreter(
        str(path),
        num_threads=1,
        experimental_op_resolver_type=_RESOLVERS[kernels],
        experimental_preserve_all_tensors=histograms,
    )
    (given,), (wanted,) = interpreter.get_input_details(), interpreter.get_output_details()
    if batch > 1:
        interpreter.resize_tensor_input(given["index"], (batch, *given["shape"][1:]))
    interpreter.allocate_tensors()

    def run(x: Array) -> Array:
        outputs = []
        for start in range(0, len(x), batch):
            interpreter.set_tensor(given["index"], x[start : start + batch])
            interpreter.invoke()
            outputs.append(interpreter.get_tensor(wanted["index"]))
        return np.concatenate(outputs)

    if not histograms:
        return run
    computed = [index for op in interpreter._get_ops_details() for index in op["outputs"]]
    views = [interpreter.tensor(index) for index in (given["index"], *computed)]  # no copies

    def count(x: Array) -> Array:
        counts = np.zeros((len(views), 256), np.int64)
        for start in range(0, len(x), batch):
            interpreter.set_tensor(given["index"], x[start : start + batch])
            interpreter.invoke()
            for row, view in enumerate(views):
                counts[row] += np.bincount(view().ravel().view(np.uint8), minlength=256)
        return counts

    return count


def fastest_litert(path: Path, kernels: str, x: Array, *, histograms: bool = False) -> Peer:
    """Give LiteRT at the batch size that suits it best, of those that the model allows."""
    trial, stopwatch, peers = x[: 4 * max(_BATCH_SIZES)], Stopwatch(rounds=3), {}
    for batch in _BATCH_SIZES[:1] if kernels == "reference" else _BATCH_SIZES:
        with contextlib.suppress(RuntimeError):  # a reshape may insist on one sample
            peer = litert(path, kernels, batch, histograms)
            peer(trial[:batch])
            peers[str(batch)] = peer
    if len(peers) == 1:
        return peers["1"]
    times = stopwatch.in_turn({name: lambda p=peer: p(trial) for name, peer in peers.items()})
    return peers[min(times, key=lambda name: min(times[name]))]
