import struct
from dataclasses import replace

import gguf
import numpy as np
import pytest

import qlab
from qlab.analysis.formats.matrices import Weights
from support.gguf_files import keys_in, rewritten, tensors_in, with_format, with_values
from support.llamas import TOKENS, write_folder

OUR_TYPES = ["F16", "BF16", "Q8_0", "Q5_0", "Q4_0", "Q4_1", "IQ4_NL", "Q4_K", "Q6_K", "MXFP4"]
DOWN = "blk.0.ffn_down.weight"


@pytest.fixture(scope="module")
def f32(tmp_path_factory):
    folder = write_folder(
        tmp_path_factory.mktemp("f32"), intermediate_size=256, num_hidden_layers=1
    )
    qlab.save(qlab.load(folder), folder / "f32.gguf")
    return folder / "f32.gguf"


@pytest.fixture(scope="module")
def graph(f32):
    return qlab.load(f32)


def logits(graph):
    return qlab.run(graph, TOKENS).outputs[0]


@pytest.mark.parametrize("kind", [*OUR_TYPES, "Q5_1", "Q5_K", "Q2_K", "IQ3_S"])
def test_each_type_decodes_as_the_package_does_and_keeps_its_bytes(tmp_path, f32, graph, kind):
    path = rewritten(f32, tmp_path / "q.gguf", types=lambda n, _: kind if n == DOWN else "Q8_0")
    loaded = qlab.load(path)
    decoded = {
        tensor.name: lambda _, tensor=tensor: gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in gguf.GGUFReader(path).tensors
    }
    np.testing.assert_array_equal(logits(loaded), logits(with_values(graph, decoded)))
    name = {"F16": "float16", "BF16": "bfloat16"}.get(kind, kind.lower())
    assert loaded.tensors[DOWN].format_name == name
    assert loaded.tensors[DOWN].stored_bytes == len(tensors_in(path)[DOWN][2])

    qlab.save(loaded, tmp_path / "again.gguf")
    assert (tmp_path / "again.gguf").read_bytes() == path.read_bytes()


def test_another_alignment_is_kept(tmp_path, f32, graph):
    path = rewritten(f32, tmp_path / "wide.gguf", keys={"general.alignment": 256})
    loaded = qlab.load(path)
    assert loaded == graph
    qlab.save(loaded, tmp_path / "again.gguf")
    assert (tmp_path / "again.gguf").read_bytes() == path.read_bytes()
    assert qlab.info(loaded).file_bytes == path.stat().st_size


def test_shards(tmp_path, f32, graph):
    rewritten(f32, tmp_path / "m.gguf", split_max_tensors=6)
    first, second = sorted(tmp_path.iterdir())
    assert qlab.load(first) == qlab.load(second) == graph
    qlab.save(qlab.load(first), tmp_path / "whole.gguf")
    assert (tmp_path / "whole.gguf").read_bytes() == f32.read_bytes()

    second.write_text("<html>Too many requests</html>")
    with pytest.raises(qlab.Error, match="shard m-00002-of-00002.gguf is no GGUF file"):
        qlab.load(first)
    second.unlink()
    with pytest.raises(qlab.Error, match="shard m-00002-of-00002.gguf is missing"):
        qlab.load(first)
    with pytest.raises(qlab.Error, match="one of 2 shards"):
        qlab.load(first.rename(tmp_path / "renamed.gguf"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keys": {"general.architecture": "gemma3"}}, "architecture 'gemma3' is not implemented"),
        ({"keys": {"llama.expert_count": 8}}, "llama.expert_count = 8"),
        ({"keys": {"llama.rope.scaling.type": "yarn"}}, "rope scaling 'yarn'"),
        ({"keys": {"llama.rope.dimension_count": 4}}, "rope.dimension_count"),
        ({"keys": {"llama.attention.head_count_kv": [2]}}, "list of values for .*head_count_kv"),
        ({"edit": lambda values: values.update(more=np.ones(3, "f"))}, "its tensor more plays"),
    ],
)
def test_a_model_that_we_lack_shows_its_weights_but_does_not_run(tmp_path, f32, changes, message):
    path = rewritten(f32, tmp_path / "other.gguf", types=lambda *_: "Q4_0", **changes)
    loaded = qlab.load(path)
    assert loaded.tensors[DOWN].format_name == "q4_0"
    found = qlab.info(loaded)
    assert found.weight_bytes == sum(len(content) for *_, content in tensors_in(path).values())
    assert found.file_bytes == path.stat().st_size
    for use in (
        lambda: logits(loaded),
        lambda: qlab.run(loaded, "text"),
        lambda: qlab.text_windows(loaded, "text"),
        lambda: qlab.compare(loaded, loaded, "text"),
        lambda: qlab.compare(qlab.load(f32), loaded, TOKENS),
    ):
        with pytest.raises(qlab.Error, match=message):
            use()
    qlab.save(loaded, tmp_path / "again.gguf")
    assert (tmp_path / "again.gguf").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("kind", ["Q4_0", "Q5_1"])
def test_the_views_find_a_weight_of_any_file_by_its_name(tmp_path, f32, kind):
    keys = {"general.architecture": "gemma3"}
    path = rewritten(f32, tmp_path / "other.gguf", keys=keys, types=lambda *_: kind)
    weights = Weights.of(qlab.load(path))
    (stored,) = (tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == DOWN)
    expected = gguf.dequantize(stored.data, stored.tensor_type)
    np.testing.assert_array_equal(weights.matrix(weights.find(DOWN)), expected)
    assert weights.quantized_as(weights.find(DOWN)) == kind.lower()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"llama.block_count": None}, "lacks llama.block_count"),
        ({"llama.block_count": 2}, "lacks the tensor blk.1.attn_norm.weight, and 8 more"),
        ({"llama.block_count": 2**30}, "number of nodes"),
        ({"llama.feed_forward_length": 64}, r"ffn_down.weight has the shape \(32, 256\)"),
        ({"llama.attention.head_count_kv": 3}, "do not go with 3 heads"),
        ({"llama.attention.key_length": 2**30}, "heads of 1073741824 values do not go"),
        ({"llama.embedding_length": 64}, r"token_embd.weight has the shape \(96, 32\)"),
        ({"tokenizer.ggml.add_bos_token": True}, "bos_token_id names none"),
        ({"split.tensors.count": 12}, "have 11 tensors, not 12"),
        ({"llama.rope.freq_base": "fast"}, "must be of the type float"),
        ({"tokenizer.ggml.tokens": ["a", "b"]}, "tokenizer does not fit: it has 2 tokens"),
    ],
)
def test_metadata_that_does_not_fit_the_tensors(tmp_path, f32, keys, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.load(rewritten(f32, tmp_path / "bad.gguf", keys=keys))


def test_a_file_that_is_cut_off_anywhere(tmp_path, f32):
    content = f32.read_bytes()
    for length in [*range(4, 1500, 37), len(content) // 2, len(content) - 1]:
        (tmp_path / "cut.gguf").write_bytes(content[:length])
        with pytest.raises(qlab.Error, match=f"truncated or damaged: it has {length:,} bytes"):
            qlab.load(tmp_path / "cut.gguf")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (struct.pack("<IQQ", 1, 0, 0), "has version 1"),
        (struct.pack(">IQQ", 3, 0, 0), "is big-endian"),
        (struct.pack("<IQQ", 3, 2**60, 0), "above the limit"),
        (struct.pack("<IQQQ1sIIQ", 3, 0, 1, 1, b"k", 9, 4, 2**50), "claims .* values or more"),
        (struct.pack("<IQQQ", 3, 0, 1, 2**27 + 1), "a string .* claims 134,217,729 bytes"),
        (struct.pack("<IQQQ1sIQIQ", 3, 1, 0, 1, b"t", 1, 32, 200, 0), "type number 200"),
        (struct.pack("<IQQQ1sIQIQ", 3, 1, 0, 1, b"t", 1, 33, 2, 0), r"Q4_0 of shape \(33,\)"),
    ],
)
def test_a_damaged_header(tmp_path, content, message):
    (tmp_path / "bad.gguf").write_bytes(b"GGUF" + content)
    with pytest.raises(qlab.Error, match=message):
        qlab.load(tmp_path / "bad.gguf")


def test_the_limit_on_values_is_for_all_lists_together(tmp_path):
    lists = (struct.pack("<Q1sIIQ", 1, key, 9, 0, 2**21 + 1) for key in (b"a", b"b"))
    content = b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + bytes(2**21 + 1).join([*lists, b""])
    (tmp_path / "long.gguf").write_bytes(content)
    with pytest.raises(qlab.Error, match="claims 4,194,306 values"):
        qlab.load(tmp_path / "long.gguf")


@pytest.mark.parametrize(
    ("place", "kind", "message"),
    [
        (0, "F16", "starts 6,144 bytes too far behind its tensor 'token_embd.weight'"),
        (0, "F64", "overlaps its tensor 'token_embd.weight'"),
        (-1, "F16", "64 bytes follow its tensor 'output_norm.weight'"),
    ],
)
def test_a_wrong_type_shows_in_where_the_tensors_lie(tmp_path, f32, place, kind, message):
    (path := tmp_path / "bad.gguf").write_bytes(f32.read_bytes())
    *_, type_number, _ = gguf.GGUFReader(path, "r+").tensors[place].field.parts
    type_number[0] = gguf.GGMLQuantizationType[kind]
    with pytest.raises(qlab.Error, match=message):
        qlab.load(path)


def test_a_quantized_weight_is_found_by_its_reader_and_packed_as_the_package_does(tmp_path, graph):
    quantized = with_format(graph, DOWN, "q8_0").with_tensors_renamed({"blk.0.attn": "renamed"})
    qlab.save(quantized, path := tmp_path / "q.gguf")
    expected = gguf.quantize(graph.tensors[DOWN].data, gguf.GGMLQuantizationType.Q8_0)
    assert tensors_in(path)[DOWN] == ("Q8_0", [256, 32], expected.tobytes())
    assert qlab.info(quantized).file_bytes == path.stat().st_size


def test_the_file_is_labelled_with_the_type_of_most_layers(tmp_path, graph):
    for name in [name for name, tensor in graph.tensors.items() if name.endswith("weight")]:
        graph = with_format(graph, name, "iq4_nl") if graph.tensors[name].data.ndim == 2 else graph
    qlab.save(graph, tmp_path / "q.gguf")
    assert keys_in(tmp_path / "q.gguf")["general.file_type"][0] == gguf.LlamaFileType.MOSTLY_IQ4_NL
    np.testing.assert_array_equal(logits(qlab.load(tmp_path / "q.gguf")), logits(graph))


def _edited(graph, name, **changes):
    nodes = [replace(node, **changes) if node.name == name else node for node in graph.nodes]
    return replace(graph, nodes=nodes)


def test_a_head_or_a_bias_that_was_added_is_written(tmp_path, graph):
    added = {"head": np.ones((96, 32), "f"), "bias": np.arange(32, dtype="f")}
    tensors = {name: qlab.Tensor(name, data=values) for name, values in added.items()}
    changed = replace(graph, tensors={**graph.tensors, **tensors})
    changed = _edited(changed, "output", inputs=("output_norm", "head"))
    changed = _edited(changed, "blk.0.ffn_down", inputs=("blk.0.ffn_mul", DOWN, "bias"))
    qlab.save(changed, tmp_path / "more.gguf")
    assert {"output.weight", "blk.0.ffn_down.bias"} < set(tensors_in(tmp_path / "more.gguf"))
    np.testing.assert_array_equal(logits(qlab.load(tmp_path / "more.gguf")), logits(changed))


def _with_doubled_scales(graph):
    graph = with_format(graph, DOWN, "q4_0")
    codes = graph.tensors[f"codes of {DOWN}"]
    codes = replace(codes, quant=replace(codes.quant, scale=2 * codes.quant.scale))
    return replace(graph, tensors={**graph.tensors, codes.name: codes})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: with_format(g, DOWN, "nf4"), "format nf4, which GGUF lacks.*q8_0.*iq4_nl"),
        (lambda g: with_format(g, DOWN, "int8_channel"), "which GGUF lacks"),
        (lambda g: with_format(g, DOWN, "q4_0", along=(0,)), "must run along its rows"),
        (
            lambda g: with_format(g, "blk.0.ffn_up.weight", "q4_k", pad=True),
            "do not divide the rows",
        ),
        (lambda g: with_format(g, "output_norm.weight", "q8_0"), "needs it in float32"),
        (_with_doubled_scales, "scales of .* have been changed"),
        (lambda g: _edited(g, "blk.0.ffn_logistic", op="tanh"), "a tanh, where a Llama has"),
        (
            lambda g: _edited(g, "output_norm", attrs={"epsilon": 1}),
            "epsilon of the node output_norm",
        ),
        (lambda g: _edited(g, "blk.0.ffn_add", inputs=("token_embd", "blk.0.ffn_down")), "unlike"),
        (lambda g: with_values(g, {"rope.speeds": lambda x: 2 * x}), "reads 'rope.speeds'"),
        (lambda g: qlab.examples.load("digits-float"), "GGUF is for language models"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_graph_that_the_file_would_belie_is_refused(tmp_path, graph, change, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.save(change(graph), tmp_path / "q.gguf")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("interruption", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), qlab.Error)],
)
def test_an_interrupted_save_leaves_the_old_file(
    tmp_path, graph, monkeypatch, interruption, raised
):
    def interrupt(*_):
        raise interruption

    (path := tmp_path / "q.gguf").write_bytes(b"old")
    monkeypatch.setattr(gguf.GGUFWriter, "write_tensor_data", interrupt)
    with pytest.raises(raised):
        qlab.save(graph, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_decoded_weight_may_be_larger_than_a_computed_tensor(graph):
    quantized = with_format(graph, DOWN, "q4_0")
    with qlab.set_limits(tensor_bytes=32 * 256 * 4 - 1):
        assert qlab.run(quantized, TOKENS[0]).outputs[0].shape == (1, 24, 96)
        with pytest.raises(qlab.Error, match="above the limit"):
            qlab.run(quantized, TOKENS)
