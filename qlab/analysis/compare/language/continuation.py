"""What a language model would write next, and the text that each token adds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qlab.graph import Graph, Language
from qlab.runtime import prepare
from qlab.support.frozen import Array

_BROKEN = "\N{REPLACEMENT CHARACTER}"  # what the first bytes of a character decode to
_MOST_BYTES = 4  # of one character


class Choice(NamedTuple):
    """A token's id, and the probability that it comes next."""

    token: int
    probability: float


class Writer:
    """Continues some tokens greedily: always with the most likely one. It keeps what it has found.

    Each new token costs a run on all tokens before it.
    """

    def __init__(self, graph: Graph, prompt: Sequence[int]) -> None:
        assert graph.language is not None
        self._runner, self._stop = prepare(graph), graph.language.stop_token
        self._context = max(graph.language.context_length, len(prompt))
        self._prompt, self._written = list(prompt), list[int]()
        logits = self._next_logits().astype(np.float64)
        with np.errstate(all="ignore"):
            powers = np.exp(logits - logits.max())
            self.probabilities = powers / powers.sum()
        self._written.append(int(logits.argmax()))

    def choices(self, count: int) -> list[Choice]:
        """Give the most likely tokens to follow the prompt, starting with the likeliest."""
        best = np.argsort(-self.probabilities, kind="stable")[:count]
        return [Choice(int(token), float(self.probabilities[token])) for token in best]

    def write(self, count: int) -> Iterator[int]:
        """Give `count` tokens, or fewer if the model ends its text."""
        for index in range(count):
            if index == len(self._written):
                self._written.append(int(self._next_logits().argmax()))
            yield self._written[index]
            if self._written[index] == self._stop:
                return

    def _next_logits(self) -> Array:
        result = self._runner(np.array([*self._prompt, *self._written][-self._context :]))
        return np.asarray(result.real(result.output_names[0])[0, -1])


def token_texts(language: Language, tokens: Sequence[int]) -> list[str]:
    """Give the text that each token adds. With no tokenizer, it is the token's id in brackets.

    A token alone may decode without its space, so each is decoded after the one before it. A
    character whose bytes lie in several tokens goes to the last of them, and the others get "".
    """
    if not language.vocabulary:
        return [f"[{token}]" for token in tokens]
    texts, previous, start = [], 0, 0
    for end in range(1, len(tokens) + 1):
        text = language.decode(tokens[previous:end])
        if text.endswith(_BROKEN) and end < min(start + 2 * _MOST_BYTES, len(tokens)):
            texts.append("")
        else:
            known = language.decode(tokens[previous:start]) if start else ""
            texts.append(text[len(known) :])
            previous, start = start, end
    return texts


def candidate_text(language: Language, prompt: Sequence[int], token: int) -> str:
    """Give the text that a token would add, or its entry if that is no whole character."""
    text = token_texts(language, [*prompt[-2 * _MOST_BYTES :], token])[-1]
    return language.vocabulary[token] if _BROKEN in text or not text else text
