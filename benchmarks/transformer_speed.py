"""Time MiniLM in qlab beside ONNX Runtime, in turn, on the same tokens and on one thread.

    python benchmarks/transformer_speed.py

The model is fetched from Hugging Face, in float and as its publishers quantized it. A third file is
what qlab makes of the float one. Before any timing, both of qlab's back ends must give the same
bits, and nearly ONNX Runtime's answer: a float's last bit can tip a code, so it is not the same.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from timing import Stopwatch, Times, print_ratios

import qlab

_MODEL = "Xenova/all-MiniLM-L6-v2"
_SHAPES = ((1, 32), (8, 32), (1, 128))  # sentences, and tokens in each
_BACK_ENDS = ("numpy", "numba")


def tokens(shape: tuple[int, int], seed: int = 0) -> dict[str, qlab.Array]:
    """Give sentences of random words."""
    ids = np.random.default_rng(seed).integers(2000, 20000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def times_of(path: Path, stopwatch: Stopwatch) -> dict[str, dict[str, Times]]:
    """Give each rival's times on a file, by the shape of the batch."""
    graph, options = qlab.load(path), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = partial(onnxruntime.InferenceSession(path, options).run, None)
    rivals = {name: qlab.prepare(graph, backend=name) for name in _BACK_ENDS}
    table = {}
    for shape in _SHAPES:
        x = tokens(shape)
        plain, compiled = (runner(x).outputs[0].ravel() for runner in rivals.values())
        np.testing.assert_array_equal(compiled, plain, "The back ends differ")
        if np.corrcoef(plain, peer(x)[0].ravel())[0, 1] < 0.99:
            raise AssertionError(f"qlab and ONNX Runtime disagree on {path.name}")
        jobs = {name: partial(rival, x) for name, rival in {**rivals, "peer": peer}.items()}
        table[f"{shape[0]} by {shape[1]} tokens"] = stopwatch.in_turn(jobs)
    return table


def main() -> None:
    """Print a table for each file and back end."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine")
    options = parser.parse_args()
    stopwatch = Stopwatch(
        options.rounds, time.thread_time if options.cpu_time else time.perf_counter
    )
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "float": Path(hf_hub_download(_MODEL, "onnx/model.onnx")),
            "int8, as published": Path(hf_hub_download(_MODEL, "onnx/model_quantized.onnx")),
            "int8, by qlab": Path(folder, "int8.onnx"),
        }
        quantized = qlab.quantize(qlab.load(files["float"]), tokens((4, 32), seed=1))
        qlab.save(quantized, files["int8, by qlab"])
        for title, path in files.items():
            table = times_of(path, stopwatch)
            for name in _BACK_ENDS:
                rows = {shape: (row[name], row["peer"]) for shape, row in table.items()}
                aim = "0.6x" if name == "numba" else ""
                print_ratios(f"MiniLM in {title}: {name} beside ONNX Runtime", aim, rows)


if __name__ == "__main__":
    main()
