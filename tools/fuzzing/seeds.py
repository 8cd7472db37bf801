"""Sound models and samples to start from, by the reader that they are for.

Most come from the helpers in tests/support, so this needs the dev extra.
"""

import io
import tempfile
import warnings
import wave
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import qlab
from fuzzing.cases import Case
from qlab_llm.foreign_types import NUMBER_FORMATS

_GGUF_TYPES = (*NUMBER_FORMATS, "F16", "Q5_1", "Q5_K", "IQ3_S")  # the last three stay packed
_SEQUENCE_OPS = ("Attention", "Einsum", "GRU", "LSTM", "RNN", "RotaryEmbedding")
_CONVERSIONS = ("Cast", "CastLike", "DequantizeLinear", "QuantizeLinear")


def case_of(path: Path) -> Case:
    """Give the case of a model's file, or of a folder with the files of one."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return Case(path.name, {file.name: file.read_bytes() for file in files if file.is_file()})


def _onnx_case(name: str, model: Any) -> Case:
    return Case(name, {"model.onnx": model.SerializeToString()})


def _examples() -> Iterator[Case]:
    return map(case_of, map(qlab.examples.path, qlab.examples.names()))


def _tflite() -> Iterator[Case]:
    """Give a model for each op in each type, as the conformance tests draw them."""
    from support.cases import CASES
    from support.draws import Draw

    for name, make in CASES.items():
        yield Case(name, {"model.tflite": make(Draw(0)).file()})


def _tflite_blocks() -> Iterator[Case]:
    from support.encoded_layers import encoded_layer
    from support.tflite_files import saved

    for layer in ("dense", "short dense", "flattening dense"):
        graph, _ = encoded_layer(layer, "int4_block32", "xnnpack")
        yield Case(layer, {"model.tflite": saved(graph)})


def _node_tests(takes: Callable[[str], bool]) -> Iterator[Case]:
    """Give ONNX's own tests of the ops that it `takes`, with all inputs but the first stored."""
    from onnx import TensorProto, numpy_helper
    from onnx.backend.test.loader import load_model_tests

    from qlab_onnx.protos import without
    from qlab_onnx.read.translators import TRANSLATORS

    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    for test in tests:
        nodes = test.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in TRANSLATORS and takes(nodes[0].op_type):
            graph = (model := without(test.model)).graph
            for info, value in zip(graph.input[1:], test.data_sets[0][0][1:], strict=True):
                is_message = isinstance(value, TensorProto)
                graph.initializer.append(value if is_message else numpy_helper.from_array(value))
                graph.initializer[-1].name = info.name
            del graph.input[1:]
            yield _onnx_case(test.name, model)


def _onnx_blocks() -> Iterator[Case]:
    """Give models with blocks and small floats, in each form that the reader has a path for."""
    from support.blocked_onnx import gather_blocks, matmul_nbits
    from support.encoded_layers import encoded_layer
    from support.onnx_files import saved

    for name in ("uint2_block16", "int4_block32", "mxfp8", "nvfp4", "bfloat16"):
        graph, _ = encoded_layer("matmul", name, "onnxruntime", "float8_e5m2")
        yield Case(name, {"model.onnx": saved(graph)})
    models = {
        "nbits-packed": matmul_nbits(4, 32, "packed", accuracy_level=4),
        "nbits-floats": matmul_nbits(2, 16, "floats", real_type="float16"),
        "nbits-shuffled": matmul_nbits(8, 32, None, shuffles=True),
        "gather-int4": gather_blocks("int4", has_zero_points=False),
        "gather-bytes": gather_blocks("uint8", has_zero_points=True),
    }
    yield from (_onnx_case(name, model) for name, (model, _) in models.items())


def _onnx_branches() -> Iterator[Case]:
    from support.branching import streaming_model

    yield _onnx_case("streaming", streaming_model())


def _onnx_external() -> Iterator[Case]:
    """Give weights that are large enough to stay views of a map: in the file, and beside it."""
    import onnx

    from support.blocked_onnx import gather_blocks
    from support.onnx_files import one_node

    rng = np.random.default_rng(0)
    x, weights, bias = (rng.random(shape, "f") for shape in ((2, 130), (130, 130), 130))
    dense = one_node("Gemm", [x], [weights, bias], ["float32"])
    yield _onnx_case("inline", dense)
    for model in (dense, gather_blocks("int4", has_zero_points=True)[0]):
        with tempfile.TemporaryDirectory() as folder:
            options = {"location": "model.onnx.data", "size_threshold": 0}
            onnx.save(model, Path(folder, "model.onnx"), save_as_external_data=True, **options)
            yield Case(model.graph.node[0].op_type, case_of(Path(folder)).files)


def _folders() -> Iterator[Case]:
    """Give tiny Llamas in all variants, with each kind of tokenizer in turn."""
    from support.llama_tokenizers import STEPS, folder_with
    from support.llamas import VARIANTS, write_folder

    for kind, (name, variant) in zip([*STEPS] * 2, VARIANTS.items(), strict=False):
        with tempfile.TemporaryDirectory() as parent:
            folder = folder_with(Path(parent, f"{name}, {kind}"), kind)
            (folder / "model.safetensors").unlink()
            yield case_of(write_folder(folder, vocab_size=320, num_hidden_layers=1, **variant))


def _gguf() -> Iterator[Case]:
    """Give a Llama for each type of tensor, one in shards, and a model that qlab cannot run."""
    from support.gguf_files import rewritten
    from support.llama_tokenizers import STEPS, folder_with
    from support.llamas import VARIANTS, write_folder

    choices = zip(_GGUF_TYPES, [*STEPS] * 3, [*VARIANTS.values()] * 2, strict=False)
    with tempfile.TemporaryDirectory() as parent:
        folder, source = Path(parent, "folder"), Path(parent, "float.gguf")
        for kind, tokenizer, variant in choices:
            sizes = {"vocab_size": 320, "num_hidden_layers": 1, "intermediate_size": 256}
            write_folder(folder_with(folder, tokenizer), **variant | sizes | {"shards": 1})
            qlab.save(qlab.load(folder), source)

            def types(name: str, values: Any, kind: str = kind) -> str:
                return kind if "ffn_down" in name else "F16"

            yield case_of(rewritten(source, Path(parent, f"{kind}.gguf"), types=types))
        keys = {"general.architecture": "other"}
        yield case_of(rewritten(source, Path(parent, "other.gguf"), keys=keys, types=types))
        (shards := Path(parent, "shards")).mkdir()
        rewritten(source, shards / "model.gguf", split_max_tensors=7)
        yield case_of(shards)


def _taking(dtype: str, *shape: int | None, scale: float | None = None) -> qlab.Graph:
    b = qlab.Builder()
    x = b.input("x", dtype, shape, quant=qlab.QuantParams(scale) if scale else None)
    return b.build(b.op("identity", x))


def _samples(name: str, write: Callable[[io.BytesIO], Any], *graphs: qlab.Graph) -> list[Case]:
    write(stream := io.BytesIO())
    return [Case(name, {name: stream.getvalue()}, graph) for graph in graphs]


def _text() -> Iterator[Case]:
    graph, text = qlab.examples.load("shakespeare"), qlab.examples.text()[:400] + "café 🙂"
    for name in ("play.txt", "wiki.test.raw"):
        yield Case(name, {name: text.encode()}, graph)


def _token_ids() -> Iterator[Case]:
    graph, ids = qlab.examples.load("shakespeare"), np.arange(140)
    yield from _samples("flat.npy", lambda to: np.save(to, ids.astype("u2")), graph)
    yield from _samples("cut.npy", lambda to: np.save(to, ids.reshape(7, 20)), graph)
    yield from _samples("ids.npz", lambda to: np.savez(to, tokens=ids, labels=ids[:3]), graph)
    yield from _samples("column.csv", lambda to: np.savetxt(to, ids, "%d"), graph)
    yield from _samples("rows.csv", lambda to: np.savetxt(to, ids.reshape(7, 20), "%d", ","), graph)
    yield from _samples("ids.bin", lambda to: to.write(ids.astype("i4").tobytes()), graph)


def _rows_of_three() -> list[qlab.Graph]:
    plain = [_taking(dtype, 1, 3) for dtype in ("float32", "int32")]
    return [*plain, _taking("int8", None, 3, scale=0.1), _taking("float16", None, None)]


def _tables() -> Iterator[Case]:
    for text in ("a,b,c\n1,2,3\n4,5,6\n", "Run 3\nl;m;r\n1,5;-2;0,25\n4;5;6\n", "1 2 3\n4 5 6"):
        yield from (Case(text[:5], {"table.csv": text.encode()}, g) for g in _rows_of_three())


def _arrays() -> Iterator[Case]:
    x, graphs = np.arange(12, dtype="f").reshape(4, 3), _rows_of_three()
    yield from _samples("x.npy", lambda to: np.save(to, x), *graphs)
    yield from _samples("x.npz", lambda to: np.savez_compressed(to, x, labels=x[:, 0]), *graphs)
    yield from _samples("x.bin", lambda to: to.write(x.tobytes()), *graphs)


def _images() -> Iterator[Case]:
    from PIL import Image

    levels = np.random.default_rng(0).integers(0, 256, (9, 12, 4), np.uint8)
    colour, deep = Image.fromarray(levels), Image.fromarray(levels[..., 0].astype("u2") * 257)
    plain, pages = colour.convert("RGB"), {"save_all": True, "append_images": [colour.rotate(90)]}
    graphs = _taking("uint8", 1, 8, 8, 1, scale=1), _taking("float32", None, 3, None, None)
    for name, image, options in (
        *((f"x.{kind}", colour, pages) for kind in ("png", "gif", "tiff", "webp")),
        *((f"x.{kind}", plain, {}) for kind in ("jpeg", "bmp", "ppm")),
        *((f"deep.{kind}", deep, {}) for kind in ("png", "tiff")),
    ):
        image.save(stream := io.BytesIO(), name.partition(".")[2], **options)
        yield from (Case(name, {name: stream.getvalue()}, graph) for graph in graphs)


def _sounds() -> Iterator[Case]:
    graphs = _taking("float32", 1, 16), _taking("int16", None, None), _taking("float32", 1, 2, 8)
    for width in (1, 2, 3, 4):
        with wave.open(stream := io.BytesIO(), "wb") as sound:
            sound.setparams((2, width, 16_000, 0, "NONE", ""))
            sound.writeframes(np.random.default_rng(0).bytes(80 * width))
        yield from (Case(f"{width} bytes", {"x.wav": stream.getvalue()}, g) for g in graphs)


SEEDS: dict[str, Callable[[], Iterator[Case]]] = {
    "examples": _examples,
    "tflite": _tflite,
    "tflite-blocks": _tflite_blocks,
    "onnx": lambda: _node_tests(lambda op: op not in (*_SEQUENCE_OPS, *_CONVERSIONS)),
    "onnx-sequences": lambda: _node_tests(_SEQUENCE_OPS.__contains__),
    "onnx-types": lambda: _node_tests(_CONVERSIONS.__contains__),
    "onnx-blocks": _onnx_blocks,
    "onnx-branches": _onnx_branches,
    "onnx-external": _onnx_external,
    "gguf": _gguf,
    "folders": _folders,
    "text": _text,
    "token-ids": _token_ids,
    "tables": _tables,
    "arrays": _arrays,
    "images": _images,
    "sounds": _sounds,
}
