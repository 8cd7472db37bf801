"""How time grows with the nodes, and the memory of `profile` with the samples."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

import qlab

SIZES, ROUNDS = (1_000, 10_000), 3


def chain(nodes: int) -> qlab.Graph:
    """Build a chain of int8 additions, each with a ReLU that does nothing."""
    b, params = qlab.Builder(), qlab.QuantParams(0.1, -128)
    x = first = b.input("x", "int8", (1, 8), params)
    for _ in range(nodes):
        x = b.op("add", x, first, activation="relu", quant=params)
    return b.build([x])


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
