"""A stored tensor as a part of a graph: a constant, and perhaps a node that decodes it."""

from dataclasses import dataclass

from qlab import Node, Shape, Tensor
from qlab_llm import foreign_types


@dataclass(frozen=True)
class Weight:
    """A constant with the name of its GGUF type, and the shape of the values that it stands for."""

    constant: Tensor
    type_name: str
    shape: Shape

    @property
    def decoder(self) -> Node | None:
        """The node that gives its real values. Plain numbers need none."""
        constant, name = self.constant, f"{self.constant.name}.decoded"
        if constant.packed_as:
            attrs = {"type": self.type_name, "row_length": self.shape[-1]}
            return Node(name, foreign_types.OP.name, (constant.name,), (name,), attrs)
        if constant.is_quantized or constant.type_name == "float16":
            return Node(name, "dequantize", (constant.name,), (name,))
        return None

    @property
    def real_values(self) -> str:
        """The name of the tensor that a layer reads."""
        return decoder.outputs[0] if (decoder := self.decoder) else self.constant.name
