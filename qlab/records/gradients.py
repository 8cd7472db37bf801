"""An op's gradient: how the loss changes with its inputs, given how it changes with its output."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from qlab.support.errors import Error, check_function
from qlab.support.text import quoted


@dataclass(frozen=True, repr=False)
class Gradient:
    """The chain rule for one op on floats: `backward(dy, *inputs)` gives a dx for each input.

    `dy` is the gradient of the loss by the op's output, or a tuple of them if it has several. An
    input that is left out is None. Give None for an input that only steers, or nothing if it is
    among the last. A dx may keep the axes along which its input was broadcast: they are summed.
    A fused activation is taken care of before the call.

    Keyword-only parameters ask for more: an attribute by its name, `y` for the output, and
    `forward` for the op itself as a function of its inputs. Like a kernel's plan, the function
    gets many samples along axis 0 only in the plan's `batch_inputs`.
    """

    op: str
    backward: Callable[..., Any]

    def __post_init__(self) -> None:
        check_function("backward", self.backward, "lambda dy, x: 2 * x * dy")

    @property
    def name(self) -> str:
        """The op's name."""
        return self.op

    def keywords(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Give those of the `offered` values that `backward` has a keyword parameter for."""
        return {name: offered[name] for name in offered if self._asks_for(name)}

    def _asks_for(self, name: str) -> bool:
        if (parameter := self._parameters.get(name)) is None:
            return any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())
        return parameter.kind is parameter.KEYWORD_ONLY

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.backward, follow_wrapped=False).parameters)

    def __repr__(self) -> str:
        return f"<Gradient of {self.op}>"


def gradient(op: str) -> Callable[[Callable[..., Any]], Gradient]:
    """Decorate `backward(dy, *inputs)` to make it the `Gradient` of an op, ready to register."""
    if not isinstance(op, str):
        raise Error(f'Name the op, as in @qlab.gradient("mul"), not {quoted(op)}.')
    return lambda backward: Gradient(op, backward)
