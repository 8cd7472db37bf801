"""How the time and the memory of `quantize` grow with a language model's width and depth.

Each model has random weights in a Llama's proportions, and is quantized to iq4_nl on 16 windows of
512 random tokens, in a process of its own.
"""

import multiprocessing
import resource
import runpy
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import qlab

SIZES = ((512, 1), (512, 4), (1024, 1), (2048, 1))  # (width, blocks)
LLAMAS = Path(__file__).parent.parent / "tests" / "support" / "llamas.py"


def measure(folder: str) -> tuple[float, float]:
    """Quantize the model in a folder. Give the processor's seconds, and the peak memory in GB."""
    graph, tokens = qlab.load(folder), np.random.default_rng(0).integers(0, 4096, (16, 512))
    warnings.simplefilter("ignore", qlab.QualityWarning)  # random weights predict nothing
    started = time.process_time()
    qlab.quantize(graph, tokens, weights="iq4_nl")
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # on Linux
    return time.process_time() - started, kilobytes / 1e6


def main() -> None:
    """Print a row for each size."""
    write_folder = runpy.run_path(str(LLAMAS))["write_folder"]
    print("| width | blocks | million weights in blocks | seconds | GB |\n" + "|---" * 5 + "|")
    for width, blocks in SIZES:
        hidden, heads = width * 11 // 4, width // 64
        with tempfile.TemporaryDirectory() as folder:
            write_folder(
                folder,
                vocab_size=4096,
                hidden_size=width,
                intermediate_size=hidden,
                num_hidden_layers=blocks,
                num_attention_heads=heads,
                num_key_value_heads=heads,
                max_position_embeddings=512,
            )
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, memory = pool.apply(measure, (folder,))
        weights = blocks * width * (4 * width + 3 * hidden) / 1e6
        print(f"| {width} | {blocks} | {weights:.1f} | {seconds:.0f} | {memory:.1f} |", flush=True)


if __name__ == "__main__":
    main()
