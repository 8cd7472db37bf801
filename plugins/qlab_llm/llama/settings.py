"""The numbers that settle a Llama's shape, read from its metadata."""

from dataclasses import dataclass

from qlab import Error, current_limits
from qlab_llm.metadata import ARCHITECTURE, Metadata, UnsupportedError, value_of

_ATTENTION_INPUTS = ("attn_q", "attn_k", "attn_v")
# The architectures, each with the layers to which llama.cpp adds a bias if the file has one.
_BIASED_LAYERS = {
    "llama": (*_ATTENTION_INPUTS, "attn_output", "ffn_gate", "ffn_up", "ffn_down"),
    "qwen2": _ATTENTION_INPUTS,
}
_NODES_PER_BLOCK = 17
_DEEPEST_HEAD = 1 << 16  # the rotation's speeds are made before any weight's shape is checked

# An architecture's keys that are read below, or that change nothing. Any other is refused.
_KNOWN_KEYS = {
    *("vocab_size", "context_length", "embedding_length", "feed_forward_length", "block_count"),
    *("attention.head_count", "attention.head_count_kv", "attention.layer_norm_rms_epsilon"),
    *("attention.key_length", "attention.value_length", "rope.dimension_count", "rope.freq_base"),
    *("rope.scaling.type", "rope.scaling.factor", "rope.scale_linear", "rope.scaling.finetuned"),
    *("rope.scaling.original_context_length", "tensor_data_layout"),
}
_HARMLESS_VALUES = {"expert_count": 0, "expert_used_count": 0, "attention.causal": True}


@dataclass(frozen=True)
class Settings:
    """A model's sizes and constants.

    Attributes:
        architecture: GGUF's name for it. Mistral's models are a "llama" there.
        blocks: How many times attention and a feed-forward network follow one another.
        width: The values for each token between the blocks.
        hidden: The values for each token inside a feed-forward network.
        heads: The heads of the queries.
        kv_heads: The heads of the keys and the values.
        depth: The values in each head.
        context_length: The most tokens that the model was made to see at once.
        epsilon: What each norm adds to the mean square.
        rope_base: The slowest rotation takes about 2 pi times this many tokens for a full turn.
        rope_stretch: All rotations are this many times slower, to reach a longer context.
    """

    architecture: str
    blocks: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    depth: int
    context_length: int
    epsilon: float
    rope_base: float
    rope_stretch: float

    @property
    def turns_neighbours(self) -> bool:
        """Whether the rotation pairs neighbouring values, and not those of a head's two halves."""
        return self.architecture == "llama"

    def may_have_bias(self, layer: str) -> bool:
        """Tell whether llama.cpp would use a bias for a layer, such as "blk.0.attn_q"."""
        return layer.rpartition(".")[2] in _BIASED_LAYERS[self.architecture]


def settings_of(metadata: Metadata) -> Settings:
    """Read the settings. Raise `UnsupportedError` for an architecture or an option that we lack."""
    architecture = value_of(metadata, ARCHITECTURE, str, "")
    if architecture not in _BIASED_LAYERS:
        raise UnsupportedError(
            f"its architecture {architecture!r:.80} is not implemented, "
            f"only {' and '.join(_BIASED_LAYERS)} are"
        )
    _check_options(metadata, architecture)

    def size(key: str, default: int | None = None) -> int:
        if (value := value_of(metadata, f"{architecture}.{key}", int, default)) < 1:
            raise Error(f"its {architecture}.{key} must be at least 1, but is {value}.")
        return value

    def real(key: str, default: float | None = None) -> float:
        if not 0 <= (value := value_of(metadata, f"{architecture}.{key}", float, default)) < 1e30:
            raise Error(f"its {architecture}.{key} must be a finite 0 or more, but is {value}.")
        return value

    width, heads, blocks = map(size, ("embedding_length", "attention.head_count", "block_count"))
    current_limits().check("nodes", blocks * _NODES_PER_BLOCK, "The number of nodes")
    kv_heads = size("attention.head_count_kv", heads)
    depth = size("attention.key_length", width // heads)
    if heads % kv_heads or depth % 2 or depth > _DEEPEST_HEAD:
        raise Error(f"its {heads} heads of {depth} values do not go with {kv_heads} heads of keys.")
    for key in ("attention.value_length", "rope.dimension_count"):
        if size(key, depth) != depth:
            raise UnsupportedError(f"a {key} other than the heads' {depth} is not implemented")

    scaling = value_of(metadata, f"{architecture}.rope.scaling.type", str, "linear")
    if scaling not in ("none", "linear"):
        raise UnsupportedError(f"its rope scaling {scaling!r:.80} is not implemented")
    stretch = real("rope.scaling.factor", real("rope.scale_linear", 1.0)) or 1.0
    if (rope_base := real("rope.freq_base", 10_000.0)) < 1 or stretch < 1e-30:
        raise Error(f"its rope has the base {rope_base} and the factor {stretch}.")
    return Settings(
        architecture,
        blocks,
        width,
        size("feed_forward_length"),
        heads,
        kv_heads,
        depth,
        size("context_length"),
        real("attention.layer_norm_rms_epsilon"),
        rope_base,
        stretch if scaling == "linear" else 1.0,
    )


def _check_options(metadata: Metadata, architecture: str) -> None:
    for key, entry in metadata.items():
        option = key.removeprefix(f"{architecture}.")
        if option not in (key, *_KNOWN_KEYS) and _HARMLESS_VALUES.get(option) != entry.value:
            raise UnsupportedError(f"its option {key:.80} = {entry.value!r:.40} is not implemented")
