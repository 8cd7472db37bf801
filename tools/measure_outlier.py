"""Measure SmolLM2's largest activation, for `qlab.examples.smollm2_outlier`, in under a minute.

    python tools/measure_outlier.py hf:HuggingFaceTB/SmolLM2-135M-Instruct wikitext2-test.txt OUT

OUT is qlab/examples/smollm2-outlier.npz. The text is the start of WikiText-2's test set, of which
the third window of 512 tokens is used. No word of it, and no weight of the model, is stored.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import qlab

WINDOW = slice(1024, 1536)
TOKENS_TRIED_FIRST = 64
CHARACTERS = 20_000  # enough for those tokens
INPUTS = [f"blk.{layer}.ffn_mul" for layer in range(12)]  # what each ffn_down reads


def through_int8(values: qlab.Array, largest: qlab.Array) -> qlab.Array:
    """Round to the codes -127 to 127, of which the last stands for `largest`."""
    step = largest / 127
    return np.round(values / step) * step


def log_probabilities(graph: qlab.Graph, tokens: qlab.Array, values: qlab.Array) -> qlab.Array:
    """Run the model with `values` in the place of the last of INPUTS, and all else in float."""
    name = INPUTS[-1]
    edited = replace(
        graph,
        nodes=tuple(node for node in graph.nodes if name not in node.outputs),
        tensors={**graph.tensors, name: qlab.Tensor(name, data=values[np.newaxis])},
    )
    logits = qlab.run(edited, tokens).outputs[0][0].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def measure(graph: qlab.Graph, text: str) -> dict[str, qlab.Array]:
    """Give the arrays that `qlab.examples.RealOutlier` describes."""
    tokens = graph.language.encode(text[:CHARACTERS])[WINDOW]
    result = qlab.run(graph, tokens, outputs=INPUTS)
    by_layer = [result.real(name)[0] for name in INPUTS]
    values = by_layer[-1]
    sizes = np.abs(values)

    channel = sizes.max(axis=0).argmax()
    alone = tokens[:TOKENS_TRIED_FIRST, np.newaxis]  # each is a window of its own
    as_first = qlab.run(graph, alone, outputs=INPUTS[-1:]).outputs[0][:, 0, channel]

    rest = sizes[1:].max()
    treatments = {
        "one scale": through_int8(values, sizes.max()),
        "one scale, clipped": through_int8(values.clip(-rest, rest), rest),
        "a scale per token": through_int8(values, sizes.max(axis=1, keepdims=True)),
    }
    right = log_probabilities(graph, tokens, values)
    divergences = [
        np.sum(np.exp(right) * (right - log_probabilities(graph, tokens, each)), axis=1).mean()
        for each in treatments.values()
    ]
    return {
        "rows": np.float16(values[:2]),
        "channel_ranges": np.float16([values.min(axis=0), values.max(axis=0)]),
        "token_ranges": np.float16([values.min(axis=1), values.max(axis=1)]),
        "in_place": np.float16(values[:TOKENS_TRIED_FIRST, channel]),
        "as_first": np.float16(as_first),
        "layer_peaks": np.float16([np.abs(each).max() for each in by_layer]),
        "median": np.median(sizes),
        "treatments": np.array(list(treatments)),
        "divergences": np.float32(divergences),
    }


if __name__ == "__main__":
    model, text_file, output = sys.argv[1:]
    np.savez_compressed(output, **measure(qlab.load(model), Path(text_file).read_text("utf-8")))
