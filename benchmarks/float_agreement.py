"""How far qlab's float outputs lie from ONNX Runtime's, on each .onnx file of a folder.

    python benchmarks/export_transformers.py FOLDER
    python benchmarks/float_agreement.py FOLDER

The inputs are random. Each model runs at two batch sizes and lengths, and masks hide some tokens.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import qlab

SIZES = ((3, 12), (1, 40))  # the batch size, and any other open size


def random_input(tensor: qlab.Tensor, batch: int, length: int) -> np.ndarray:
    """Give normal floats, a mask that hides the end of each row, or the numbers of tokens."""
    rng = np.random.default_rng(0)
    shape = [size or (length if axis else batch) for axis, size in enumerate(tensor.shape)]
    if "mask" in tensor.name:
        values = np.arange(length) < rng.integers(length // 2, length, (batch, 1))
    else:
        values = (
            rng.normal(size=shape) if tensor.dtype.kind == "f" else rng.integers(999, size=shape)
        )
    return values.astype(tensor.dtype)


def main() -> None:
    """Print a line for each model."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    parser = argparse.ArgumentParser(
        description="Compare qlab's float outputs with ONNX Runtime's."
    )
    parser.add_argument("folder", type=Path)
    for path in sorted(parser.parse_args().folder.glob("*.onnx")):
        graph, session = qlab.load(path), onnxruntime.InferenceSession(path)
        gaps, outputs = [], []
        for sizes in SIZES:
            feed = {name: random_input(graph.tensors[name], *sizes) for name in graph.inputs}
            expected = session.run(None, feed)[0]
            gaps.append(np.abs(qlab.run(graph, feed).outputs[0] - expected).max())
            outputs.append(np.abs(expected).max())
        print(f"{path.stem}: off by at most {max(gaps):.1e}, in outputs up to {max(outputs):.1f}")


if __name__ == "__main__":
    main()
