"""Train MLPerf Tiny's ResNet-8 with 2-bit weights on 250 CIFAR-10 images, and score 250 others.

    python benchmarks/finetune_resnet.py MODEL.tflite IMAGES.npz [first|last|even|odd ...]

The .npz file has 500 images `x`, from 0 to 255, and their classes `y`. Each further argument names
the half to train on. The exit status is 1 if training gains less than 1 dB, or loses top-1.
"""

import sys
import time

import numpy as np

import qlab

HALVES = {"first": np.s_[:250], "last": np.s_[250:], "even": np.s_[::2], "odd": np.s_[1::2]}


def compare(model: qlab.Graph, x: qlab.Array, y: qlab.Array, half: str) -> bool:
    """Print the figures for one split, and tell whether training has paid off."""
    others = np.delete(np.arange(len(x)), HALVES[half])
    exact = qlab.run(model, x[others]).outputs[0]
    print(f"{half} half: float has a top-1 of {np.mean(exact.argmax(1) == y[others]):.1%}")
    figures = []
    for make in (qlab.quantize, qlab.finetune):
        started = time.process_time()
        graph = make(model, x[HALVES[half]], weight_bits=2)
        seconds = time.process_time() - started
        found = qlab.run(graph, x[others]).real(graph.outputs[0])
        sqnr = 10 * np.log10(np.sum(exact**2) / np.sum((found - exact) ** 2))
        top_1 = np.mean(found.argmax(1) == y[others])
        print(f"  {make.__name__}: {top_1:.1%}, {sqnr:.2f} dB, {seconds:.0f} s of processor time")
        figures.append((sqnr, top_1))
    (sqnr_before, top_1_before), (sqnr, top_1) = figures
    return bool(sqnr >= sqnr_before + 1 and top_1 >= top_1_before)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    resnet, images = qlab.load(sys.argv[1]), np.load(sys.argv[2])
    pixels, classes = np.float32(images["x"]), images["y"]
    paid_off = [compare(resnet, pixels, classes, half) for half in sys.argv[3:] or HALVES]
    sys.exit(0 if all(paid_off) else 1)
