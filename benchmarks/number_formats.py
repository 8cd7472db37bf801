"""Encoding 2^24 values as Q4_0 and Q8_0, beside the gguf package: time, and peak memory."""

import time
import tracemalloc
from collections.abc import Callable

import gguf
import numpy as np
from timing import Stopwatch, print_ratios

import qlab


def peak_bytes(job: Callable[[], object]) -> int:
    """Give the most memory that a job holds at once, its result included."""
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    """Print the ratios."""
    x = np.random.default_rng(0).normal(size=(4096, 4096)).astype(np.float32)
    rows, peaks = {}, {}
    for name in ("q4_0", "q8_0"):
        kind = gguf.GGMLQuantizationType[name.upper()]
        jobs = {
            "qlab": lambda name=name: qlab.encode(x, name).to_bytes(),
            "gguf": lambda kind=kind: gguf.quantize(x, kind),
        }
        if jobs["qlab"]() != jobs["gguf"]().tobytes():
            raise SystemExit(f"The bytes of {name} differ from the gguf package's.")
        times = Stopwatch(7, time.process_time).in_turn(jobs)
        rows[name], peaks[name] = (times["qlab"], times["gguf"]), peak_bytes(jobs["qlab"])
    print_ratios("From float32 to packed bytes, beside the gguf package", "1x", rows)
    for name, peak in peaks.items():
        print(f"  {name} needs {peak / x.nbytes:.2f} times the input's memory. The aim is 4.")


if __name__ == "__main__":
    main()
