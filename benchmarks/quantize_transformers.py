"""Quantize a transformer with qlab and with ONNX Runtime, and judge the files in ONNX Runtime.

    python benchmarks/quantize_transformers.py minilm --text CALIBRATION.txt TEST.txt
    python benchmarks/quantize_transformers.py FOLDER/distilbert-dynamo.onnx --text A.txt B.txt
    python benchmarks/quantize_transformers.py FOLDER/vit-dynamo.onnx --images IMAGES.npz

"minilm" is fetched from Hugging Face, and export_transformers.py writes the others. IMAGES.npz
holds uint8 images as "x": the first ones calibrate, and the last ones are the test. Each quantizer
runs in a process of its own, with its default options, and is timed from file to file.
"""

import argparse
import logging
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image
from tokenizers import Tokenizer

import qlab
from qlab import Array

Batch = dict[str, Array]

MINILM = "Xenova/all-MiniLM-L6-v2"  # DistilBERT has the same vocabulary
QLAB_OPTIONS = {
    "qlab": {},
    "qlab-dynamic": {"activations": "dynamic"},
    "qlab-unsmoothed": {"alpha": "off"},
    "qlab-naive": {"float_parts": False, "float_edges": True},
}
METHODS = ("qlab", "qlab-dynamic", "ort-static", "ort-dynamic")
TEST_BATCH = 8


def sentences(path: Path, count: int) -> Batch:
    """Give sentences of 7 to 34 words, evenly spread over a text, as padded tokens."""
    pieces = re.split(r"(?<=[.?!])\s+", path.read_text(encoding="utf-8"))
    usable = [piece for piece in pieces if 6 < len(piece.split()) < 35 and "=" not in piece]
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.padding = None
    compiled = tokenizer.compile()
    rows = [list(compiled.encode(each).ids) for each in usable[:: len(usable) // count][:count]]
    length = max(map(len, rows))
    ids = np.array([row + [0] * (length - len(row)) for row in rows], np.int64)
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def pixels(images: Array) -> Batch:
    """Give images as ViT takes them: 224 by 224, channels first, from -1 to 1."""
    large = [Image.fromarray(each).resize((224, 224), Image.Resampling.BILINEAR) for each in images]
    return {"pixel_values": np.float32(large).transpose(0, 3, 1, 2) / 127.5 - 1}


def pieces_of(data: Batch, size: int) -> list[Batch]:
    """Cut a batch into smaller ones."""
    starts = range(0, len(next(iter(data.values()))), size)
    return [{name: x[start : start + size] for name, x in data.items()} for start in starts]


class Reader(quantization.CalibrationDataReader):
    """Hands ONNX Runtime's quantizer one sample at a time."""

    def __init__(self, data: Batch) -> None:
        self._samples = iter(pieces_of(data, 1))

    def get_next(self) -> Batch | None:
        """Give the next sample, or None at the end."""
        return next(self._samples, None)


def quantize(method: str, source: Path, target: Path, data: Batch) -> tuple[float, float]:
    """Write the quantized file. Give the processor's seconds, and the peak memory in GB."""
    logging.disable(logging.WARNING)
    start = time.process_time()
    if method == "ort-static":
        quantization.quantize_static(source, target, Reader(data))
    elif method == "ort-dynamic":
        quantization.quantize_dynamic(source, target)
    else:
        qlab.save(qlab.quantize(qlab.load(source), data, **QLAB_OPTIONS[method]), target)
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    return time.process_time() - start, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9


def outputs(path: Path, data: Batch) -> tuple[Array, float]:
    """Run a file in a default session on one thread. Give a row per sample, and the seconds.

    A row is the logits, or the mean of a sentence's tokens, which is its embedding.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    start = time.process_time()
    y = np.concatenate([session.run(None, each)[0] for each in pieces_of(data, TEST_BATCH)])
    if y.ndim == 3:
        mask = data["attention_mask"][..., np.newaxis]
        y = (y * mask).sum(axis=1) / mask.sum(axis=1)
    return y.astype(np.float64), time.process_time() - start


def closeness(wanted: Array, found: Array) -> str:
    """Give the SQNR, the mean cosine and the top-1 agreement, as cells of a table."""
    sqnr = 10 * np.log10(np.square(wanted).sum() / np.square(found - wanted).sum())
    lengths = np.linalg.norm(wanted, axis=1) * np.linalg.norm(found, axis=1)
    cosine = np.mean((wanted * found).sum(axis=1) / lengths)
    return f"{sqnr:.1f} | {cosine:.4f} | {np.mean(wanted.argmax(1) == found.argmax(1)):.1%}"


def main() -> None:
    """Print a row for each quantizer."""
    parser = argparse.ArgumentParser(description="Compare quantizers on a transformer.")
    parser.add_argument("model", help='an .onnx file, or "minilm"')
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--text", nargs=2, type=Path, metavar=("CALIBRATION", "TEST"))
    given.add_argument("--images", type=Path)
    parser.add_argument("--samples", nargs=2, type=int, default=(32, 128), metavar=("CAL", "TEST"))
    parser.add_argument("--methods", nargs="+", choices=[*QLAB_OPTIONS, *METHODS], default=METHODS)
    args = parser.parse_args()

    is_minilm = args.model == "minilm"
    source = Path(hf_hub_download(MINILM, "onnx/model.onnx") if is_minilm else args.model).resolve()
    if args.text:
        both = list(map(sentences, args.text, args.samples))
    else:
        images = np.load(args.images)["x"]
        both = [pixels(images[: args.samples[0]]), pixels(images[-args.samples[1] :])]
    names = [each.name for each in onnx.load(source).graph.input]
    calibration, test = ({name: data[name] for name in names} for data in both)

    wanted, float_seconds = outputs(source, test)
    print("method | MB | SQNR, dB | cosine | top-1 agreement | speed-up | seconds | peak GB")
    for method in args.methods:
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder) / "quantized.onnx"
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, peak = pool.submit(quantize, method, source, target, calibration).result()
            found, run_seconds = outputs(target, test)
            print(
                f"{method} | {target.stat().st_size / 1e6:.1f} | {closeness(wanted, found)} | "
                f"{float_seconds / run_seconds:.2f} | {seconds:.1f} | {peak:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
