"""Quantizing the bundled language model: the roundings, the defaults and a byte budget."""

import gguf
import pytest

import qlab

pytestmark = pytest.mark.filterwarnings("error::qlab.QualityWarning")


@pytest.fixture(scope="module")
def model():
    return qlab.examples.load("shakespeare")


@pytest.fixture(scope="module")
def windows(model):
    return qlab.text_windows(model, qlab.examples.text())


def divergence(model, small, windows):
    return qlab.compare(model, small, windows[-4:], harm_tokens=0).kl.value


def types_in_file(graph, path):
    qlab.save(graph, path)
    matrices = (each for each in gguf.GGUFReader(path).tensors if len(each.shape) == 2)
    return {each.name: each.tensor_type.name for each in matrices}


def test_the_default_rounding_is_the_best_on_unseen_text_and_all_can_be_saved(
    model, windows, tmp_path
):
    found = {}
    for rounding in ("nearest", "importance", "awq", "auto"):
        small = qlab.quantize(model, windows[:8], weights="q4_0", weight_rounding=rounding)
        assert {"blk.0.ffn_down.weight", "blk.0.ffn_norm.weight"} <= set(small.tensors)
        types = types_in_file(small, tmp_path / "small.gguf")
        assert types.pop("token_embd.weight") == "Q8_0"
        assert set(types.values()) == {"Q4_0"}
        found[rounding] = divergence(model, qlab.load(tmp_path / "small.gguf"), windows)
    assert found["auto"] < 0.7 * min(found["importance"], found["awq"])
    assert max(found["importance"], found["awq"]) < found["nearest"]


@pytest.mark.parametrize(("options", "kind"), [({}, "Q8_0"), ({"weight_bits": 5}, "Q5_0")])
def test_bits_mean_the_types_that_the_file_has(model, options, kind, tmp_path):
    types = types_in_file(qlab.quantize(model, None, **options), tmp_path / "small.gguf")
    assert types["blk.0.attn_q.weight"] == kind


def test_activations_that_are_written_out_are_quantized(model, windows):
    small = qlab.quantize(model, windows[:1], weights="q8_0", activations="int8")
    assert small.select("op:quantize")


@pytest.mark.large
def test_a_mix_beats_one_format_of_the_same_size(model, windows, tmp_path):
    even = qlab.quantize(model, windows[:8], weights="q5_0")
    size = qlab.info(even).file_bytes
    mixed = qlab.quantize(model, windows[:8], max_bytes=size)
    assert len(set(types_in_file(mixed, path := tmp_path / "mixed.gguf").values())) > 1
    assert 0.98 * size < path.stat().st_size <= size
    assert divergence(model, mixed, windows) < divergence(model, even, windows)
