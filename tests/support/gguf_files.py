"""Reading and changing GGUF files with the `gguf` package, and finding llama.cpp's programs."""

import shutil
import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest

import qlab


def tensors_in(path):
    """Return each tensor's type, sizes and bytes, as the package reads them."""
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: (t.tensor_type.name, t.shape.tolist(), t.data.tobytes()) for t in tensors}


def keys_in(path):
    fields = gguf.GGUFReader(path).fields.values()
    return {f.name: (f.contents(), f.types) for f in fields if not f.name.startswith("GGUF.")}


def rewritten(source, target, *, keys=None, types=None, edit=None, **options):
    """Copy an F32 file. `keys` changes the metadata, and None removes a key.

    `types(name, values)` names each tensor's new type, and `edit` may change the dict of values.
    """
    writer, values = gguf.GGUFWriter(target, "", **options), {}
    for key, (value, kinds) in keys_in(source).items():
        if key not in (keys or {}):
            writer.add_key_value(key, value, kinds[0], kinds[-1])
    for key, value in (keys or {}).items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    values = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(source).tensors}
    if edit:
        edit(values)
    for name, each in values.items():
        kind = gguf.GGMLQuantizationType[types(name, each) if types and each.ndim == 2 else "F32"]
        writer.add_tensor(name, _packed(each, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def _packed(values, kind):
    try:
        return gguf.quantize(values, kind)
    except NotImplementedError:  # bytes this small are sound in any type, scales included
        shape = gguf.quant_shape_to_byte_shape(values.shape, kind)
        return np.random.default_rng(0).integers(0, 12, shape, np.uint8)


def with_values(graph, changes):
    """Return a graph in which some float constants hold `change(their values)`."""
    new = {n: qlab.Tensor(n, data=f(graph.tensors[n].data)) for n, f in changes.items()}
    return replace(graph, tensors={**graph.tensors, **new})


def with_format(graph, name, number_format, **options):
    """Return a graph in which one float constant is codes, followed by a dequantize node."""
    encoded = qlab.encode(graph.tensors[name].data, number_format, **options)
    kind, codes = encoded.format.grid.type_name, f"codes of {name}"
    tensors = {
        codes: qlab.Tensor(codes, kind, quant=encoded.params, data=encoded.codes),
        name: replace(graph.tensors[name], data=None),
    }
    nodes = (qlab.Node(f"decode {name}", "dequantize", (codes,), (name,)), *graph.nodes)
    return replace(graph, nodes=nodes, tensors={**graph.tensors, **tensors})


def llama_cpp(program, *arguments):
    """Return what one of llama.cpp's programs prints, or skip if it is not on the path."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the path. conda-forge has it in the package llama.cpp")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, check=True)
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
