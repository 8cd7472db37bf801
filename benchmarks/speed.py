"""Time qlab's back ends beside LiteRT, in turn, on the same inputs.

    QLAB_CORPUS=folder python benchmarks/speed.py [PART ...]

Times are per sample and on one thread, unless a table says otherwise. Both sides have their model
ready before the clock starts, but for `qlab.profile`, which prepares it on every call. qlab always
computes the integers of LiteRT's reference kernels, and its answers are checked before any timing.
"""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
from fresh_process import print_first_calls
from peers import fastest_litert, litert
from timing import Stopwatch, Times, print_ratios
from workloads import WORKLOADS, Workload

import qlab

Table = dict[str, dict[str, Times]]  # by workload, then by rival

_CODES = 2**24
_PROFILED_BATCHES = 4


def require_equal(found: qlab.Array, expected: qlab.Array, what: str) -> None:
    """Stop at a wrong answer, whose speed means nothing."""
    np.testing.assert_array_equal(found, expected, err_msg=f"{what} is not exact", strict=True)


def per_sample(times: dict[str, Times], samples: int) -> dict[str, Times]:
    """Divide the times of a batch among its samples."""
    return {name: [seconds / samples for seconds in each] for name, each in times.items()}


def print_pair(table: Table, ours: str, theirs: str, title: str, aim: str = "") -> None:
    """Print the ratios of two of the rivals."""
    print_ratios(title, aim, {name: (row[ours], row[theirs]) for name, row in table.items()})


def throughput(workloads: list[Workload], stopwatch: Stopwatch) -> None:
    """Both back ends on a batch, beside LiteRT's three sets of kernels."""
    table: Table = {}
    for workload in workloads:
        graph, x = workload.load()
        rivals = {name: qlab.prepare(graph, backend=name) for name in ("numpy", "numba")}
        peers = {
            name: fastest_litert(workload.path, name, x)
            for name in ("xnnpack", "optimized", "reference")
        }
        expected = peers["reference"](x)
        for name, runner in rivals.items():
            require_equal(runner(x).outputs[0], expected, f"{workload.name} on {name}")
        jobs = {name: partial(rival, x) for name, rival in (rivals | peers).items()}
        table[workload.name] = per_sample(stopwatch.in_turn(jobs), len(x))
    print_pair(table, "numpy", "reference", "NumPy beside LiteRT's reference kernels", "2.5x")
    print_pair(table, "numba", "optimized", "Numba beside LiteRT's optimized kernels", "1.5x")
    print_pair(table, "numba", "xnnpack", "Numba beside XNNPACK", "2x, or 1.25x with VNNI")


def latency(workloads: list[Workload], stopwatch: Stopwatch) -> None:
    """One sample for each call."""

    def one_by_one(rival: Callable[[qlab.Array], object], x: qlab.Array) -> None:
        for sample in x:
            rival(sample[np.newaxis])

    table: Table = {}
    for workload in workloads:
        graph, x = workload.load()
        x = x[: len(x) // 8]
        rivals = {name: qlab.prepare(graph, backend=name) for name in ("numpy", "numba")}
        expected = litert(workload.path, "reference")(x[:1])
        for name, runner in rivals.items():
            require_equal(runner(x[:1]).outputs[0], expected, f"{workload.name} on {name}")
        rivals["xnnpack"] = litert(workload.path, "xnnpack")
        jobs = {name: partial(one_by_one, rival, x) for name, rival in rivals.items()}
        table[workload.name] = per_sample(stopwatch.in_turn(jobs), len(x))
    print_pair(table, "numpy", "xnnpack", "A single sample: NumPy beside XNNPACK")
    title = "A single sample: Numba beside XNNPACK"
    print_pair(table, "numba", "xnnpack", title, "1.25x, or 1x with VNNI")


def profile(workloads: list[Workload], stopwatch: Stopwatch) -> None:
    """A histogram of every tensor."""
    table: Table = {}
    for workload in workloads:
        graph, x = workload.load()
        plain, compiled = (qlab.profile(graph, x[:2], backend=b) for b in ("numpy", "numba"))
        if compiled.to_dict() != plain.to_dict():
            raise AssertionError(f"The profiles of {workload.name} differ between the back ends")
        peer = fastest_litert(workload.path, "optimized", x, histograms=True)
        x = np.concatenate([x] * _PROFILED_BATCHES)
        jobs = {"qlab": partial(qlab.profile, graph, x, backend="numba"), "peer": partial(peer, x)}
        table[workload.name] = per_sample(stopwatch.in_turn(jobs), len(x))
    title = "qlab.profile beside LiteRT's optimized kernels with np.bincount"
    print_pair(table, "qlab", "peer", title, "2x")


@cache
def _own_runner(workload: Workload, half: int) -> Callable[[], object]:
    """Give a runner with its samples. `half` only keeps the two apart in the cache."""
    graph, x = workload.load()
    return partial(qlab.prepare(graph, backend="numba"), x)


def _run_half(workload: Workload, half: int) -> None:
    _own_runner(workload, half)()


def _run_halves(workload: Workload, workers: list[Executor]) -> None:
    for job in [worker.submit(_run_half, workload, half) for half, worker in enumerate(workers)]:
        job.result()


def threads(workloads: list[Workload], stopwatch: Stopwatch) -> None:
    """One runner with two threads, beside two runners that take half of the samples each."""
    table: Table = {}
    process = partial(ProcessPoolExecutor, 1, get_context("spawn"))
    with ThreadPoolExecutor(2) as pool, process() as first, process() as second:
        for workload in workloads:
            graph, half = workload.load()
            x = np.concatenate([half, half])
            runner = qlab.prepare(graph, backend="numba", threads=2)
            expected = qlab.run(graph, x, backend="numba").outputs[0]
            require_equal(runner(x).outputs[0], expected, f"{workload.name} on two threads")
            jobs = {
                "qlab": partial(runner, x),
                "threads": partial(_run_halves, workload, [pool, pool]),
                "processes": partial(_run_halves, workload, [first, second]),
            }
            table[workload.name] = per_sample(Stopwatch(stopwatch.rounds).in_turn(jobs), len(x))
    print_pair(table, "qlab", "threads", "Two threads beside two runners in this process", "0.9x")
    print_pair(table, "qlab", "processes", "Two threads beside two runners in two processes")


def memory_bound(_: list[Workload], stopwatch: Stopwatch) -> None:
    """The ops that should cost no more than touching their output. Every side allocates it."""
    codes = np.random.default_rng(0).integers(0, 256, _CODES, np.uint8)
    b = qlab.Builder()
    bounds = b.constant(np.float32(-10)), b.constant(np.float32(10))
    relu6 = b.build(b.op("quantized_relu6", b.input("q", "uint8", codes.shape), *bounds))
    b = qlab.Builder()
    params = qlab.QuantParams(0.5, 3)
    dequantize = b.build(b.op("dequantize", b.input("q", "uint8", codes.shape, params)))
    reals, fill = (codes.astype(np.float32) - 3) / 2, partial(np.full, _CODES, 1, np.float32)

    for graph, expected, peer, title, aim in (
        (relu6, codes.clip(128, 205), codes.copy, "quantized_relu6 beside copying", "0.8x"),
        (dequantize, reals, fill, "dequantize beside filling the output", "0.7x"),
    ):
        runner = qlab.prepare(graph, backend="numba")
        require_equal(runner(codes).outputs[0], expected, graph.nodes[0].op)
        jobs = {"qlab": partial(runner, codes), "peer": peer}
        times = Stopwatch(5 * stopwatch.rounds, stopwatch.clock).in_turn(jobs)
        print_pair({"2^24 codes, in all": times}, "qlab", "peer", title, aim)


def first_calls(workloads: list[Workload], stopwatch: Stopwatch) -> None:
    """Imports, first calls and peak memory."""
    print_first_calls(workloads, stopwatch.rounds)


PARTS = {
    part.__name__: part
    for part in (throughput, profile, threads, memory_bound, latency, first_calls)
}


def main() -> None:
    """Run the parts that are asked for, or all."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--model", default="", help="only models with this in their name")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    options = parser.parse_args()
    workloads = [each for each in WORKLOADS if options.model.lower() in each.name.lower()]
    if not workloads or not set(options.parts) <= set(PARTS) or options.rounds < 1:
        parser.error("there is no such model, part or number of rounds")
    parts = options.parts or list(PARTS)
    if not os.environ.get("QLAB_CORPUS"):
        print("QLAB_CORPUS is not set to a folder with models/, so no model is timed.")
        parts = [part for part in parts if PARTS[part] is memory_bound]
    clock = time.thread_time if options.cpu_time else time.perf_counter
    for part in parts:
        PARTS[part](workloads, Stopwatch(options.rounds, clock))


if __name__ == "__main__":
    main()
