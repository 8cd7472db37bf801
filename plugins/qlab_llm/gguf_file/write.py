"""From a graph to a GGUF file."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, GGUFWriter, LlamaFileType

from qlab import Error, Graph, OpDef, progress
from qlab_llm.gguf_file.header import alignment_of, packed_size
from qlab_llm.gguf_file.matching import weights_of
from qlab_llm.gguf_file.tensor_types import packed_bytes
from qlab_llm.llama.weights import Weight
from qlab_llm.metadata import ORIGIN, Metadata, Source, typed

_FILE_TYPE = "general.file_type"


def write_gguf(graph: Graph, ops: Mapping[str, OpDef], path: Path) -> None:
    """Write the metadata that the graph was loaded with, and its weights, one at a time."""
    metadata, weights = _contents(graph, ops)
    with closing(GGUFWriter(path, arch="")) as writer:
        _write_header(writer, metadata, weights)
        with progress("Writing", len(weights), " tensors") as advance:
            for weight in weights.values():
                writer.write_tensor_data(packed_bytes(weight.constant))
                advance(1)


def size_of_gguf(graph: Graph, ops: Mapping[str, OpDef]) -> int:
    """Give the length of the file, for which only its header is written."""
    metadata, weights = _contents(graph, ops)
    with TemporaryDirectory() as folder:
        with closing(GGUFWriter(path := Path(folder, "header"), arch="")) as writer:
            _write_header(writer, metadata, weights)
        header = path.stat().st_size
    sizes = [header, *(_size(name, weight) for name, weight in weights.items())]
    return (
        sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes) if weights else header
    )


def _contents(graph: Graph, ops: Mapping[str, OpDef]) -> tuple[Metadata, dict[str, Weight]]:
    source = graph.origin.get(ORIGIN)
    if not isinstance(source, Source):
        raise Error(
            "GGUF is for language models that were loaded from a GGUF file or from Hugging Face. "
            "Save this graph as .tflite or .onnx."
        )
    if source.unwritable:
        raise Error(f"llama.cpp could not read text for this model, because {source.unwritable}.")
    weights = weights_of(graph, source, ops)
    types = {name: weight.type_name for name, weight in weights.items()}
    if types == source.types:
        return source.metadata, weights
    kept = {key: value for key, value in source.metadata.items() if key != _FILE_TYPE}
    label = {_FILE_TYPE: _file_type(weights), "general.quantization_version": GGML_QUANT_VERSION}
    return kept | typed(label), weights


def _file_type(weights: Mapping[str, Weight]) -> int | None:
    """Give the label that tools show for the file: that of the type which most layers have."""
    matrices = [weight for weight in weights.values() if len(weight.shape) > 1]
    for name, _ in Counter(weight.type_name for weight in matrices).most_common(1):
        for label in (f"ALL_{name}", f"MOSTLY_{name}", f"MOSTLY_{name}_M", f"MOSTLY_{name}_MOE"):
            if label in LlamaFileType.__members__:
                return int(LlamaFileType[label])
    return None


def _write_header(writer: GGUFWriter, metadata: Metadata, weights: Mapping[str, Weight]) -> None:
    writer.data_alignment = alignment_of(metadata)
    for key, entry in metadata.items():
        if entry.value != []:  # which the package cannot write, and which says nothing
            writer.add_key_value(_encoded(key), _encoded(entry.value), entry.type, entry.sub_type)
    for name, weight in weights.items():
        kind, size = GGMLQuantizationType[weight.type_name], _size(name, weight)
        # With any dtype but uint8, the shape is taken to count values and not bytes.
        writer.add_tensor_info(_encoded(name), weight.shape, np.dtype("float32"), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()


def _encoded(value: Any) -> Any:
    """Give strings the bytes that they were read from, even those that are no UTF-8."""
    if isinstance(value, list):
        return [_encoded(item) for item in value]
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _size(name: str, weight: Weight) -> int:
    if (size := packed_size(weight.type_name, weight.shape)) is None:
        raise Error(
            f"The blocks of {weight.constant.format_name} do not divide the rows of {name}, which "
            f"have {weight.shape[-1]} values. Give it a format with shorter blocks."
        )
    return size
