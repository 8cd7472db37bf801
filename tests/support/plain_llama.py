"""A Llama in float64, straight from a GGUF file as the `gguf` package reads it. It uses no qlab."""

import gguf
import numpy as np


def weights_in(path):
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: gguf.dequantize(t.data, t.tensor_type).astype(np.float64) for t in tensors}


def log_probabilities(weights, tokens, before_down=lambda layer, values: values):
    """Run the bundled model's architecture: 4 heads of 16 values, which share keys in pairs."""
    count = len(tokens)
    turns = np.exp(1j * np.outer(np.arange(count), 10_000.0 ** -(np.arange(8) / 8)))

    def norm(x, name):
        return x / np.sqrt(np.mean(x**2, 1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T

    def heads(x, *, turned):
        x = x.reshape(count, -1, 16)
        x = (x.view(complex) * turns[:, None]).view(float) if turned else x
        return np.repeat(x, 4 // x.shape[1], axis=1).swapaxes(0, 1)

    x = weights["token_embd.weight"][tokens]
    for layer in range(3):
        at = f"blk.{layer}."
        h = norm(x, at + "attn_norm")
        q, k, v = (heads(dense(h, f"{at}attn_{part}"), turned=part != "v") for part in "qkv")
        scores = np.where(np.tri(count), q @ k.swapaxes(1, 2) / 4, -np.inf)
        mixed = np.exp(_log_softmax(scores)) @ v
        x = x + dense(mixed.swapaxes(0, 1).reshape(count, 64), at + "attn_output")
        h = norm(x, at + "ffn_norm")
        gate = dense(h, at + "ffn_gate")
        hidden = gate / (1 + np.exp(-gate)) * dense(h, at + "ffn_up")
        x = x + dense(before_down(layer, hidden), at + "ffn_down")
    return _log_softmax(dense(norm(x, "output_norm"), "token_embd"))


def divergences(first, second):
    """Give the KL divergence of each row of log probabilities but the last."""
    return np.sum(np.exp(first) * (first - second), axis=1)[:-1]


def greedy(weights, tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(log_probabilities(weights, tokens[-128:])[-1].argmax()))
    return tokens[-count:]


def _log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))
