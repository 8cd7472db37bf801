"""Train the bundled transformer in NumPy, plant its outliers, and write it with its samples.

It reads four to eight digits, of which one comes twice, and names that one. A model this small
grows no outliers by itself. So they are planted after training: two channels of each norm are
shifted and stretched, and the next layers' biases and weights undo that. No output changes.

    python tools/make_transformer.py qlab/examples
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PAD, START, FIRST_DIGIT, TOKENS, LONGEST = 0, 1, 2, 12, 9
WIDTH, HEADS, HIDDEN, BLOCKS = 32, 2, 48, 3
STEPS, BATCH = 2000, 64
SHIFTS, STRETCH = {7: 40, 20: -25}, 10  # an outlier is (channel + shift) * stretch
EPSILON = 1e-5

Weights = dict[str, np.ndarray]
Backward = Callable[[np.ndarray], np.ndarray]  # from the output's gradient to the input's


def draw(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give padded token ids, and for each row the digit that comes twice."""
    ids, twice = np.full((count, LONGEST), PAD), np.zeros(count, np.int64)
    for row in range(count):
        digits = rng.permutation(10)[: rng.integers(3, LONGEST - 1)]
        twice[row] = digits[0]
        ids[row, : len(digits) + 2] = [START, *rng.permutation([*digits, digits[0]]) + FIRST_DIGIT]
    return ids, twice


def first_weights(rng: np.random.Generator) -> Weights:
    """Give random matrices, gains of 1 and biases of 0."""
    sizes, norms = {"head": (WIDTH, 10)}, ["last_norm"]
    for block in range(BLOCKS):
        norms += [f"{block}.norm1", f"{block}.norm2"]
        sizes |= {f"{block}.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value", "out")}
        sizes |= {f"{block}.up": (WIDTH, HIDDEN), f"{block}.down": (HIDDEN, WIDTH)}
    weights = {
        "tokens": rng.normal(size=(TOKENS, WIDTH)),
        "places": rng.normal(size=(LONGEST, WIDTH)) / 10,
    }
    for name, (inputs, outputs) in sizes.items():
        weights[f"{name}.weight"] = rng.normal(size=(inputs, outputs)) / (2 * inputs) ** 0.5
        weights[f"{name}.bias"] = np.zeros(outputs)
    for name in norms:
        weights |= {f"{name}.weight": np.ones(WIDTH), f"{name}.bias": np.zeros(WIDTH)}
    return {name: values.astype(np.float32) for name, values in weights.items()}


def softmax(x: np.ndarray) -> np.ndarray:
    """Turn the last axis into shares."""
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class Step:
    """One step of training. Each part gives its output, and the function that goes back."""

    def __init__(self, weights: Weights, ids: np.ndarray) -> None:
        self.weights, self.ids, self.gradients = weights, ids, {}

    def linear(self, name: str, x: np.ndarray) -> tuple[np.ndarray, Backward]:
        """A dense layer: x @ weight + bias."""
        matrix, rows = self.weights[f"{name}.weight"], x.reshape(-1, x.shape[-1])

        def back(dy: np.ndarray) -> np.ndarray:
            dy = dy.reshape(len(rows), -1)
            self.gradients |= {f"{name}.weight": rows.T @ dy, f"{name}.bias": dy.sum(0)}
            return (dy @ matrix.T).reshape(x.shape)

        return (rows @ matrix + self.weights[f"{name}.bias"]).reshape(*x.shape[:-1], -1), back

    def norm(self, name: str, x: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Layer normalization."""
        gain, spread = self.weights[f"{name}.weight"], np.sqrt(x.var(-1, keepdims=True) + EPSILON)
        unit = (x - x.mean(-1, keepdims=True)) / spread

        def back(dy: np.ndarray) -> np.ndarray:
            self.gradients[f"{name}.weight"] = (dy * unit).sum((0, 1))
            self.gradients[f"{name}.bias"] = dy.sum((0, 1))
            d = dy * gain
            along = unit * (d * unit).mean(-1, keepdims=True)
            return (d - d.mean(-1, keepdims=True) - along) / spread

        return unit * gain + self.weights[f"{name}.bias"], back

    def attention(self, block: int, x: np.ndarray) -> tuple[np.ndarray, Backward]:
        """The first half of a block: each token takes a weighted mean of the others' values."""

        def split(y: np.ndarray) -> np.ndarray:
            return y.reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)

        def joined(y: np.ndarray) -> np.ndarray:
            return y.swapaxes(1, 2).reshape(x.shape)

        normed, back_norm = self.norm(f"{block}.norm1", x)
        layers = [self.linear(f"{block}.{name}", normed) for name in ("query", "key", "value")]
        q, k, v = (split(y) for y, _ in layers)
        root = (WIDTH / HEADS) ** 0.5
        shares = softmax(np.where(self.ids[:, None, None] == PAD, -np.inf, q @ k.mT / root))
        y, back_out = self.linear(f"{block}.out", joined(shares @ v))

        def back(dy: np.ndarray) -> np.ndarray:
            d_mean = split(back_out(dy))
            d_shares = d_mean @ v.mT
            d_scores = shares * (d_shares - (d_shares * shares).sum(-1, keepdims=True)) / root
            parts = zip(layers, (d_scores @ k, d_scores.mT @ q, shares.mT @ d_mean), strict=True)
            return dy + back_norm(sum(back_layer(joined(d)) for (_, back_layer), d in parts))

        return x + y, back

    def feed_forward(self, block: int, x: np.ndarray) -> tuple[np.ndarray, Backward]:
        """The second half of a block: two layers with a GELU between them."""
        normed, back_norm = self.norm(f"{block}.norm2", x)
        up, back_up = self.linear(f"{block}.up", normed)
        gate = 1 / (1 + np.exp(-1.702 * up))  # within 0.01 of GELU's own, for which NumPy lacks erf
        y, back_down = self.linear(f"{block}.down", up * gate)
        slope = gate + 1.702 * up * gate * (1 - gate)
        return x + y, lambda dy: dy + back_norm(back_up(back_down(dy) * slope))

    def learn(self, answers: np.ndarray) -> Weights:
        """Give the gradients of the cross-entropy. The head reads the first token."""
        x, way_back = self.weights["tokens"][self.ids] + self.weights["places"], []
        for block in range(BLOCKS):
            for half in (self.attention, self.feed_forward):
                x, back = half(block, x)
                way_back.append(back)
        normed, back_norm = self.norm("last_norm", x)
        logits, back_head = self.linear("head", normed[:, 0])

        d = np.zeros_like(x)
        d[:, 0] = back_head((softmax(logits) - np.eye(10)[answers]) / len(answers))
        for back in [back_norm, *reversed(way_back)]:
            d = back(d)
        tokens = np.einsum("bpt,bpw->tw", np.eye(TOKENS)[self.ids], d, optimize=True)
        return self.gradients | {"tokens": tokens, "places": d.sum(0)}


def train(rng: np.random.Generator, unseen: np.ndarray) -> Weights:
    """Train with Adam, on any rows but the `unseen` ones."""
    weights, held_out = first_weights(rng), set(map(bytes, unseen))
    means, squares = dict.fromkeys(weights, 0.0), dict.fromkeys(weights, 0.0)
    for step in range(1, STEPS + 1):
        ids, answers = draw(rng, BATCH)
        allowed = [bytes(row) not in held_out for row in ids]
        rate = 3e-3 * min(step / 100, 1 - step / STEPS)
        for name, gradient in Step(weights, ids[allowed]).learn(answers[allowed]).items():
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.99 * squares[name] + 0.01 * gradient**2
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-6)
    return weights


def plant_outliers(weights: Weights) -> None:
    """Shift and stretch some channels of each block's norms, and undo that in their readers."""
    for block in range(BLOCKS):
        for norm, layers in (("norm1", ("query", "key", "value")), ("norm2", ("up",))):
            gain, bias = (weights[f"{block}.{norm}.{part}"] for part in ("weight", "bias"))
            for channel, shift in SHIFTS.items():
                gain[channel] *= STRETCH
                bias[channel] = (bias[channel] + shift) * STRETCH
                for layer in layers:
                    row = weights[f"{block}.{layer}.weight"][channel]
                    weights[f"{block}.{layer}.bias"] -= shift * row
                    row /= STRETCH


class Exporter:
    """Spells the model out in ONNX's small ops, as PyTorch's exporter does for opset 14."""

    def __init__(self, weights: Weights) -> None:
        self.constants, self.nodes = dict(weights), []

    def op(self, kind: str, *inputs: str | float | list[int], name: str = "", **attrs) -> str:
        """Add a node. A number or a list of integers among its inputs becomes a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = name or f"x{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attrs))
        return output

    def _constant(self, value: float | list[int]) -> str:
        name = f"k{len(self.constants)}"
        self.constants[name] = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        return name

    def linear(self, name: str, x: str, output: str = "") -> str:
        """A product, and then the bias."""
        product = self.op("MatMul", x, f"{name}.weight")
        self.nodes[-1].name = name
        return self.op("Add", f"{name}.bias", product, name=output)

    def norm(self, name: str, x: str) -> str:
        """Layer normalization, in nine nodes."""
        centered = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centered, 2.0), axes=[-1])
        unit = self.op("Div", centered, self.op("Sqrt", self.op("Add", variance, EPSILON)))
        scaled = self.op("Mul", unit, f"{name}.weight")
        # So that every table and picture of these tensors tells where their outliers are from.
        output = name if name == "last_norm" else f"{name}_planted"
        return self.op("Add", scaled, f"{name}.bias", name=output)

    def block(self, block: int, x: str, mask: str) -> str:
        """Attention, and then the two layers with their GELU."""
        normed = self.norm(f"{block}.norm1", x)

        def heads(layer: str, order: list[int]) -> str:
            y = self.linear(f"{block}.{layer}", normed)
            split = self.op("Reshape", y, [0, 0, HEADS, WIDTH // HEADS])
            return self.op("Transpose", split, perm=order)

        q, k = heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1])
        v = heads("value", [0, 2, 1, 3])
        scores = self.op("Div", self.op("MatMul", q, k), (WIDTH / HEADS) ** 0.5)
        shares = self.op("Softmax", self.op("Add", scores, mask, name=f"{block}.scores"), axis=-1)
        mean = self.op("Transpose", self.op("MatMul", shares, v), perm=[0, 2, 1, 3])
        x = self.op("Add", x, self.linear(f"{block}.out", self.op("Reshape", mean, [0, 0, WIDTH])))

        up = self.linear(f"{block}.up", self.norm(f"{block}.norm2", x))
        gate = self.op("Add", self.op("Erf", self.op("Div", up, 2**0.5)), 1.0)
        gelu = self.op("Mul", self.op("Mul", up, gate), 0.5)
        return self.op("Add", x, self.linear(f"{block}.down", gelu))

    def model(self) -> onnx.ModelProto:
        """Give the whole model. The batch size and the number of tokens stay open."""
        length = self.op("Gather", self.op("Shape", "input_ids"), [1])
        places = self.op("Slice", "places", [0], length, [0])
        x = self.op("Add", self.op("Gather", "tokens", "input_ids"), places)
        kept = self.op("Cast", self.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
        mask = self.op("Mul", self.op("Sub", 1.0, kept), float(np.finfo(np.float32).min))
        for block in range(BLOCKS):
            x = self.block(block, x, mask)
        self.linear("head", self.op("Gather", self.norm("last_norm", x), 0, axis=1), "logits")

        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ("batch", "length"))
            for name in ("input_ids", "attention_mask")
        ]
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ("batch", 10))
        stored = [numpy_helper.from_array(values, name) for name, values in self.constants.items()]
        return helper.make_model(
            helper.make_graph(self.nodes, "planted-transformer", inputs, [logits], stored),
            opset_imports=[helper.make_opsetid("", 14)],
            ir_version=7,
            doc_string="Names the digit that comes twice. Outliers were planted: channels 7, 20.",
        )


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    ids, answers = draw(rng, 264)
    trained = train(rng, unseen=ids)
    plant_outliers(trained)
    onnx.save(Exporter(trained).model(), folder / "planted-transformer.onnx")
    np.savez_compressed(folder / "token-samples.npz", ids=np.uint8(ids), y=np.uint8(answers))
