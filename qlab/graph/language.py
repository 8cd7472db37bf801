"""What makes a graph a language model: the way from text to its token ids, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from qlab.support.frozen import Array


@dataclass(frozen=True, eq=False)
class Language:
    """A graph that has this takes token ids (windows, tokens), and predicts each next token.

    Its only output is the logits (windows, tokens, vocabulary). Such a graph takes text as data.

    Attributes:
        encode: Gives a text's token ids, with none added. It raises if there is no tokenizer.
        decode: Gives the text of some token ids.
        context_length: The most tokens that the model was made to see at once.
        start_token: The id that the model expects at the start of each window, if any.
        stop_token: The id with which the model ends a text, if any.
        vocabulary: Each id's entry, as the tokenizer spells it. It is empty if there is none.
    """

    encode: Callable[[str], Array] = field(repr=False)
    decode: Callable[[Sequence[int] | Array], str] = field(repr=False)
    context_length: int
    start_token: int | None = None
    stop_token: int | None = None
    vocabulary: tuple[str, ...] = field(default=(), repr=False)
