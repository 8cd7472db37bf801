"""Write sound models for the fuzzer to start from: python tools/fuzz_seeds.py FOLDER.

They are the examples, small models of each op and of number formats, and tiny Llamas. This needs
the dev extra.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import qlab


def tflite_seeds() -> Iterator[tuple[str, bytes]]:
    """Give a model for each op in each type, as the conformance tests draw them."""
    from support.cases import CASES
    from support.draws import Draw

    for name, make in CASES.items():
        yield f"{name}.tflite", make(Draw(0)).file()


def number_format_seeds() -> Iterator[tuple[str, bytes]]:
    """Give models with blocks and small floats, in each form that a reader has a path for."""
    from support import onnx_files, tflite_files
    from support.blocked_onnx import gather_blocks, matmul_nbits
    from support.encoded_layers import encoded_layer

    for layer in ("dense", "short dense"):
        yield (
            f"{layer}.tflite",
            tflite_files.saved(encoded_layer(layer, "int4_block32", "xnnpack")[0]),
        )
    for name in ("uint2_block16", "int4_block32", "mxfp8", "bfloat16"):
        graph, _ = encoded_layer("matmul", name, "onnxruntime", "float8_e5m2")
        yield f"{name}.onnx", onnx_files.saved(graph)
    models = {
        "nbits-packed": matmul_nbits(4, 32, "packed", accuracy_level=4),
        "nbits-floats": matmul_nbits(2, 16, "floats", real_type="float16"),
        "nbits-shuffled": matmul_nbits(8, 32, None, shuffles=True),
        "gather-int4": gather_blocks("int4", has_zero_points=False),
        "gather-bytes": gather_blocks("uint8", has_zero_points=True),
    }
    for name, (model, _) in models.items():
        yield f"{name}.onnx", model.SerializeToString()


def onnx_seeds() -> Iterator[tuple[str, bytes]]:
    """Give ONNX's own node tests, with all inputs but the first as constants."""
    from onnx import TensorProto, numpy_helper
    from onnx.backend.test.loader import load_model_tests

    from qlab_onnx.read.translators import TRANSLATORS

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        graph = case.model.graph
        if len(graph.node) == 1 and graph.node[0].op_type in TRANSLATORS:
            for info, value in zip(graph.input[1:], case.data_sets[0][0][1:], strict=True):
                is_message = isinstance(value, TensorProto)
                graph.initializer.append(value if is_message else numpy_helper.from_array(value))
                graph.initializer[-1].name = info.name
            yield f"{case.name}.onnx", case.model.SerializeToString()


def gguf_seeds() -> Iterator[tuple[str, bytes]]:
    """Give tiny Llamas in several types, one that we cannot run, and one with a tokenizer."""
    from support.gguf_files import rewritten
    from support.llamas import VARIANTS, write_folder

    variants = {"Q4_0": "biases", "F16": "llama3 rope", "Q5_1": "qwen2", "MXFP4": "linear rope"}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.gguf"), Path(folder, "seed.gguf")
        for kind, variant in variants.items():
            write_folder(folder, num_hidden_layers=1, **VARIANTS[variant])
            qlab.save(qlab.load(folder), source)
            rewritten(source, target, types=lambda *_, kind=kind: kind)
            yield f"llama-{kind}.gguf", target.read_bytes()
        rewritten(source, target, keys={"general.architecture": "other"})
        yield "other.gguf", target.read_bytes()
    yield "shakespeare.gguf", qlab.examples.path("shakespeare").read_bytes()


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    examples = [(p.name, p.read_bytes()) for p in map(qlab.examples.path, qlab.examples.names())]
    small_models = (*tflite_seeds(), *number_format_seeds(), *onnx_seeds(), *gguf_seeds())
    for name, content in (*examples, *small_models):
        (folder / name).write_bytes(content)
