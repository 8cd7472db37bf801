"""Write sound models for the fuzzer to start from: python tools/fuzz_seeds.py FOLDER.

They are the examples, a small model for each op, and tiny Llamas. This needs the dev extra.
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
    for name, content in (*examples, *tflite_seeds(), *onnx_seeds(), *gguf_seeds()):
        (folder / name).write_bytes(content)
