"""Writing .tflite files with LiteRT's own schema classes, so that no qlab code has a part in it."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import flatbuffers
import numpy as np
import pytest

import qlab

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

ACTIVATIONS = {"none": 0, "relu": 1, "relu_n1_to_1": 2, "relu6": 3, "tanh": 4}
PADDINGS = {"same": 0, "valid": 1}


@dataclass(frozen=True, eq=False)
class Spec:
    """A tensor of a file. Its `values` are stored if it is `constant`, and else are fed."""

    dtype: str
    values: np.ndarray | None = None
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    constant: bool = False
    shape: tuple | None = None
    variable: bool = False


def fed(values, *params):
    return Spec(values.dtype.name, values, *params)


def stored(values, *params, dtype=None):
    values = np.asarray(values, np.int32 if isinstance(values, int | list | tuple) else None)
    return Spec(dtype or values.dtype.name, values, *params, constant=True)


def result(dtype, *params):
    return Spec(dtype, None, *params)


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


@dataclass(frozen=True)
class OneOp:
    """A model of one operator, with the values to feed it. An absent input is None."""

    code: str
    inputs: list
    outputs: list
    options: object = None
    intermediates: tuple = ()

    @property
    def feed(self):
        return [spec.values for spec in self.inputs if _is_fed(spec)]

    def with_shapes(self, arrays):
        """State the outputs' shapes, which TFLite Micro does not work out for itself."""
        pairs = zip(self.outputs, arrays, strict=True)
        return replace(self, outputs=[replace(spec, shape=array.shape) for spec, array in pairs])

    def model(self):
        specs = [*filter(None, self.inputs), *self.outputs, *self.intermediates]
        model, subgraph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
        model.version, model.buffers, model.subgraphs = 3, [schema.BufferT()], [subgraph]
        model.operatorCodes = [_opcode(self.code)]
        subgraph.tensors = [_tensor(spec, i, model.buffers) for i, spec in enumerate(specs)]
        subgraph.inputs = [specs.index(spec) for spec in self.inputs if _is_fed(spec)]
        subgraph.outputs = operator.outputs = [specs.index(spec) for spec in self.outputs]
        subgraph.operators = [operator]
        operator.inputs = [specs.index(spec) if spec else -1 for spec in self.inputs]
        operator.intermediates = [specs.index(spec) for spec in self.intermediates] or None
        if self.options is not None:
            kind = type(self.options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = self.options
        return model

    def file(self):
        return pack(self.model())

    def graph(self):
        return load_bytes(self.file())


def blockwise_dense(x, codes, scales, width, bias=None, zero_points=None, **fields):
    """Give the model of a dense layer whose int4 weights have a scale for each block."""
    inputs = [fed(x), stored(codes, dtype="int4"), None if bias is None else stored(bias)]
    output = Spec("float32", shape=(x.size // codes.shape[1], len(codes)))
    model = OneOp("FULLY_CONNECTED", inputs, [output], options("FullyConnected", **fields)).model()
    tensors, indexes = model.subgraphs[0].tensors, []
    for values in (scales, zero_points):
        indexes.append(-1 if values is None else len(tensors))
        if values is not None:
            tensors.append(_tensor(stored(values), len(tensors), model.buffers))
    params = tensors[1].quantization = schema.QuantizationParametersT()
    params.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    params.details = schema.BlockwiseQuantizationT(*indexes, width)
    return model


def _is_fed(spec):
    return spec is not None and not (spec.constant or spec.variable)


def _opcode(code):
    opcode = schema.OperatorCodeT()
    opcode.builtinCode = getattr(schema.BuiltinOperator, code, schema.BuiltinOperator.CUSTOM)
    opcode.version = 2 if code == "BROADCAST_TO" else 1  # it has no version 1
    opcode.deprecatedBuiltinCode = min(opcode.builtinCode, 127)
    if opcode.builtinCode == schema.BuiltinOperator.CUSTOM:
        opcode.customCode = code
    return opcode


def _tensor(spec, index, buffers):
    tensor = schema.TensorT()
    tensor.name, tensor.type = f"t{index}", getattr(schema.TensorType, spec.dtype.upper())
    tensor.shape = list(spec.values.shape if spec.values is not None else spec.shape or ())
    tensor.isVariable = spec.variable
    if spec.scale is not None:
        scales, zero_points = np.broadcast_arrays(np.ravel(spec.scale), spec.zero_point)
        params = tensor.quantization = schema.QuantizationParametersT()
        params.scale, params.zeroPoint = scales.tolist(), zero_points.tolist()
        params.quantizedDimension = spec.axis
    if spec.constant:
        tensor.buffer = len(buffers)
        buffers.append(schema.BufferT())
        buffers[-1].data = np.frombuffer(_bytes_of(spec), np.uint8)
    return tensor


def _bytes_of(spec):
    if spec.dtype != "int4":
        return spec.values.tobytes()
    nibbles = np.append(spec.values, [0] * (spec.values.size % 2)).astype(np.uint8) & 15
    return (nibbles[0::2] | nibbles[1::2] << 4).tobytes()


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def metadata(model):
    return {entry.name: bytes(model.buffers[entry.buffer].data) for entry in model.metadata or ()}


def saved(graph):
    with tempfile.TemporaryDirectory() as folder:
        qlab.save(graph, path := Path(folder) / "model.tflite")
        return path.read_bytes()


def load_bytes(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.tflite"
        path.write_bytes(content)
        return qlab.load(path)
