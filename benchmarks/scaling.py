"""How time grows with the nodes, and the memory of `profile` with the samples.

    python benchmarks/scaling.py [compare]

With `compare`, it times only that.
"""

import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from timing import Stopwatch

import qlab

SIZES, ROUNDS = (1_000, 10_000), 3
DEPTHS, SAMPLES = (50, 500), 8


def chain(nodes: int) -> qlab.Graph:
    """Build a chain of int8 additions, each with a ReLU that does nothing."""
    b, params = qlab.Builder(), qlab.QuantParams(0.1, -128)
    x = first = b.input("x", "int8", (1, 8), params)
    for _ in range(nodes):
        x = b.op("add", x, first, activation="relu", quant=params)
    return b.build([x])


def deep_model(
    layers: int, *, conv: bool = False, residual: bool = False, repeats: bool = True
) -> tuple[qlab.Graph, qlab.Graph, qlab.Array]:
    """Give a float model with so many layers, its int8 form, and some samples.

    Each layer stays close to the identity, so that values neither die out nor blow up. In a
    `residual` model, every other layer is an addition. Unless it `repeats`, the widths vary.
    """
    b, rng, width = qlab.Builder(), np.random.default_rng(0), 16
    shape = (8, 8, width) if conv else (width,)
    x = b.input("x", "float32", (1, *shape))
    for _ in range(layers // 2 if residual else layers):
        before, width = width, width if repeats else int(rng.integers(16, 24))
        weights = rng.normal(0, 0.005, (width, 3, 3, before) if conv else (width, before))
        centre = weights[:, 1, 1] if conv else weights
        centre += 0 if residual else np.eye(width, before)
        op, attrs = ("conv2d", {"padding": "same"}) if conv else ("fully_connected", {})
        y = b.op(op, x, b.constant(weights, dtype="float32"), activation="relu", **attrs)
        x = b.op("add", x, y) if residual else y
    twin, samples = b.build(x), rng.normal(size=(SAMPLES, *shape)).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):  # so deep a model loses much in 8 bits
        return twin, qlab.quantize(twin, samples, bias_correction=False), samples


def time_compare(rounds: int = ROUNDS, **options: bool) -> None:
    """Print the CPU time of `compare` at two depths, for four kinds of model."""
    print(f"compare on {DEPTHS[0]} and {DEPTHS[1]} layers {options or ''}: CPU seconds, and ratio")
    watch = Stopwatch(rounds, time.process_time)
    for conv, residual in product((False, True), repeat=2):
        models = (deep_model(depth, conv=conv, residual=residual) for depth in DEPTHS)
        calls = [partial(qlab.compare, *model, **options) for model in models]
        calls[0]()  # to warm up
        short, long = np.median([[*map(watch.once, calls)] for _ in range(rounds)], axis=0)
        kind = ("residual " if residual else "plain ") + ("conv" if conv else "dense")
        print(f"  {kind:16}{short:6.2f}{long:7.2f}{long / short:6.1f}", flush=True)


def jobs(nodes: int, folder: Path) -> dict[str, Callable[[], object]]:
    """Give what is timed, for a chain of this length."""
    graph = chain(nodes)
    qlab.save(graph, path := folder / f"{nodes}.tflite")
    return {
        "build": lambda: chain(nodes),
        "save": lambda: qlab.save(graph, path),
        "load": lambda: qlab.load(path),
        "transform": lambda: qlab.transform(graph, "remove-trivial-activation"),
        "run": lambda: qlab.run(graph, np.zeros((1, 8), np.int8)),
    }


def seconds(job: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def peak_of_profile(samples: int) -> int:
    """Give the most bytes that are allocated at once while so many digits stream through."""
    graph, (images, _) = qlab.examples.load("digits-int8"), qlab.examples.samples()
    batches = (images[:100] for _ in range(samples // 100))
    tracemalloc.start()
    qlab.profile(graph, batches, backend="numpy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    """Print the ratios."""
    time_compare()
    time_compare(screen=True)  # by default, the shorter model is measured in full
    if sys.argv[1:] == ["compare"]:
        return
    print(f"{SIZES[1]:,} nodes against {SIZES[0]:,}: the median ratio of times, least and most")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (jobs(nodes, Path(folder)) for nodes in SIZES)
        for name in small:
            ratios = sorted(seconds(large[name]) / seconds(small[name]) for _ in range(ROUNDS))
            print(f"  {name:10} {np.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})")
    _, few, many = map(peak_of_profile, (100, 1_000, 10_000))  # the first fills the buffers
    print(f"profile's peak memory, 10,000 samples against 1,000: {many / few:.2f}")


if __name__ == "__main__":
    main()
