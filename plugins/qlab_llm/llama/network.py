"""The nodes of a Llama, named as GGUF names their weights.

    x = token_embd[tokens]
    for each block:
        h = attn_norm(x)
        x = x + attn_output(attention(rope(attn_q(h)), rope(attn_k(h)), attn_v(h)))
        h = ffn_norm(x)
        x = x + ffn_down(silu(ffn_gate(h)) * ffn_up(h))
    logits = output(output_norm(x))

The loader adds the weights to these nodes. The writer holds a graph against them.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from qlab import ABSENT, Node, Shape, Tensor
from qlab_llm.llama.settings import Settings

TOKENS, LOGITS = "tokens", "logits"
EMBEDDING, HEAD, ROPE_FACTORS = "token_embd.weight", "output.weight", "rope_freqs.weight"


class Network:
    """The nodes for some settings. All but the last have one output, which bears their name.

    Attributes:
        nodes: In the order in which they run.
        constants: The small tensors that follow from the settings, and that no file holds.
        weights: The shape of each tensor that a file may hold for these nodes.
        optional: Those that it may lack: the biases, and a head that is the embedding again.
    """

    def __init__(self, settings: Settings, vocabulary: int, *, has_rope_factors: bool) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Tensor] = {}
        self.weights: dict[str, Shape] = {}
        self.optional = {HEAD}
        self._settings = settings

        table = self._weight(EMBEDDING, vocabulary, settings.width)
        x = self._node("token_embd", "gather", table, TOKENS)
        cos, sin = self._angles(has_rope_factors)
        for index in range(settings.blocks):
            x = self._attention(f"blk.{index}", x, cos, sin)
            x = self._feed_forward(f"blk.{index}", x)
        inputs = (self._norm("output_norm", x), self._weight(HEAD, vocabulary, settings.width))
        self.nodes.append(
            Node("output", "fully_connected", (*inputs, ABSENT), (LOGITS,), {"keep_dims": True})
        )

    def lacking(self, names: Collection[str]) -> list[str]:
        """Give the weights that the nodes need, and that are not among `names`."""
        return [name for name in self.weights if name not in names and name not in self.optional]

    def _angles(self, has_rope_factors: bool) -> tuple[str, str]:
        """angle[position, i] = position * base ** (-2i / depth), for as many tokens as come."""
        s = self._settings
        per_token = s.rope_base ** -(np.arange(0, s.depth, 2) / s.depth) / s.rope_stretch
        speeds = self._constant("rope.speeds", per_token.astype(np.float32))
        if has_rope_factors:  # Llama 3 slows each rotation down by a factor of its own
            factors = self._weight(ROPE_FACTORS, s.depth // 2)
            speeds = self._node("rope.slowed", "div", speeds, factors)
        zero, one = (
            self._constant("rope.zero", np.int32(0)),
            self._constant("rope.one", np.int32(1)),
        )
        count = self._node("rope.count", "gather", self._node("rope.shape", "shape", TOKENS), one)
        positions = self._node("rope.range", "range", zero, count, one)
        positions = self._node("rope.cast", "cast", positions, to="float32")
        positions = self._node("rope.positions", "reshape", positions, new_shape=(1, -1, 1))
        angles = self._node("rope.angles", "mul", positions, speeds)
        return self._node("rope.cos", "cos", angles), self._node("rope.sin", "sin", angles)

    def _attention(self, block: str, x: str, cos: str, sin: str) -> str:
        s = self._settings
        h = self._norm(f"{block}.attn_norm", x)

        def turned(name: str, heads: int) -> str:
            y = self._layer(name, h, heads * s.depth, s.width)
            attrs = {"heads": heads, "interleaved": s.turns_neighbours}
            return self._node(f"{name}_rope", "rotary_embedding", y, cos, sin, **attrs)

        q, k = turned(f"{block}.attn_q", s.heads), turned(f"{block}.attn_k", s.kv_heads)
        v = self._layer(f"{block}.attn_v", h, s.kv_heads * s.depth, s.width)
        attrs = {"heads": s.heads, "kv_heads": s.kv_heads, "causal": True}
        mixed = self._node(f"{block}.attn", "attention", q, k, v, **attrs)
        y = self._layer(f"{block}.attn_output", mixed, s.width, s.heads * s.depth)
        return self._node(f"{block}.attn_add", "add", x, y)

    def _feed_forward(self, block: str, x: str) -> str:
        s = self._settings
        h = self._norm(f"{block}.ffn_norm", x)
        gate = self._layer(f"{block}.ffn_gate", h, s.hidden, s.width)
        up = self._layer(f"{block}.ffn_up", h, s.hidden, s.width)
        logistic = self._node(f"{block}.ffn_logistic", "logistic", gate)
        silu = self._node(f"{block}.ffn_silu", "mul", gate, logistic)
        gated = self._node(f"{block}.ffn_mul", "mul", silu, up)
        y = self._layer(f"{block}.ffn_down", gated, s.width, s.hidden)
        return self._node(f"{block}.ffn_add", "add", x, y)

    def _norm(self, name: str, x: str) -> str:
        gains = self._weight(f"{name}.weight", self._settings.width)
        return self._node(name, "rms_norm", x, gains, epsilon=self._settings.epsilon)

    def _layer(self, name: str, x: str, outputs: int, inputs: int) -> str:
        weights, bias = self._weight(f"{name}.weight", outputs, inputs), ABSENT
        if self._settings.may_have_bias(name):
            self.optional.add(bias := self._weight(f"{name}.bias", outputs))
        return self._node(name, "fully_connected", x, weights, bias, keep_dims=True)

    def _node(self, name: str, op: str, *inputs: str, **attrs: Any) -> str:
        self.nodes.append(Node(name, op, inputs, (name,), attrs))
        return name

    def _weight(self, name: str, *shape: int) -> str:
        self.weights[name] = shape
        return name

    def _constant(self, name: str, data: Any) -> str:
        self.constants[name] = Tensor(name, data=data)
        return name
