"""GGUF's tensor types that are no number format of qlab's, such as Q5_K and IQ2_XS.

Such a tensor stays packed. The `gguf` package decodes it, so that the model can still be run,
compared and saved. Its blocks cannot be looked into, and nothing can be quantized to it.
"""

from qlab import Array, Attr, Error, Kernel, Node, OpDef, Operand, Plan, Shape, Site

# The types that are not foreign, each with the number format that has the same bytes.
# Of each width, the first is the one that `quantize` chooses by itself.
NUMBER_FORMATS = {
    "BF16": "bfloat16",
    **{name: name.lower() for name in ("Q8_0", "Q6_K", "Q5_0", "IQ4_NL", "Q4_K", "Q4_1", "Q4_0")},
    "MXFP4": "mxfp4",
}


def prepare_gguf_decode(site: Site, packed: Operand) -> Plan:
    """y = the float32 values of each row of packed bytes. It is `gguf.dequantize`."""
    import gguf

    name = site.attrs["type"]

    def run(packed: Array) -> Array:
        try:
            return gguf.dequantize(packed, gguf.GGMLQuantizationType[name])
        except NotImplementedError:
            raise Error(f"The type {name} cannot be decoded. Use a file of another type.") from None

    return Plan(run)


def _shape(node: Node, packed: Operand) -> Shape:
    return (*packed.shape[:-1], node.attrs["row_length"])


OP = OpDef(
    "gguf_decode",
    "Turns the packed bytes of a GGUF type that is no number format of qlab's into float32.",
    attrs={"type": Attr(""), "row_length": Attr(0, convert=int)},
    types=lambda node, *types: "float32",
    shapes=_shape,
    rounds=False,
    standard=True,
)
KERNEL = Kernel(OP.name, prepare_gguf_decode)
