import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import qlab
from support.gguf_files import keys_in, tensors_in
from support.llamas import RECORDED, TOKENS, VARIANTS, write_folder

LLAMA3_ROPE = VARIANTS["llama3 rope"]["rope_scaling"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_are_those_of_transformers_also_after_saving(tmp_path, variant):
    graph = qlab.load(write_folder(tmp_path / "tiny-1.5", **VARIANTS[variant]))
    logits = qlab.run(graph, TOKENS).outputs[0]
    np.testing.assert_allclose(logits[:, -3:], np.load(RECORDED)[variant], atol=2e-5)
    assert graph.name == "tiny-1.5"

    qlab.save(graph, path := tmp_path / "saved.gguf")
    assert qlab.load(path) == graph
    assert {kind for kind, _, _ in tensors_in(path).values()} == {"F32"}


def test_names_are_those_of_gguf_and_a_tied_embedding_is_one_constant(tmp_path):
    graph = qlab.load(write_folder(tmp_path))
    assert [node.name for node in graph.select("*.ffn_down")] == [
        "blk.0.ffn_down",
        "blk.1.ffn_down",
    ]
    assert graph.node("blk.1.attn_q").inputs[1] == "blk.1.attn_q.weight"
    assert [node.name for node in graph.readers("token_embd.weight")] == ["token_embd", "output"]
    assert graph.tensors["logits"].describe() == "float32[windows,tokens,96]"

    qlab.save(graph, tmp_path / "saved.gguf")
    assert keys_in(tmp_path / "saved.gguf")["llama.attention.head_count_kv"][0] == 2
    assert "output.weight" not in tensors_in(tmp_path / "saved.gguf")


@pytest.mark.parametrize(("factor", "is_kept"), [(1, False), (2, True)])
def test_a_stored_head_of_a_tied_model_counts_only_if_it_differs(tmp_path, factor, is_kept):
    def add_head(weights):
        weights["lm_head.weight"] = factor * weights["model.embed_tokens.weight"]

    assert ("output.weight" in qlab.load(write_folder(tmp_path, edit=add_head)).tensors) == is_kept


def _with(name, values):
    return {"edit": lambda weights: weights.update({name: values})}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2' is not implemented"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "rope scaling 'yarn'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, "rope scaling 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "mistral", "sliding_window": 8}, "sliding_window"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "code of its own"),
        ({"rope_scaling": {"factor": 4}}, "a factor, but no rope_type"),
        ({"rope_scaling": LLAMA3_ROPE | {"low_freq_factor": 5}}, "must be below the high_freq"),
        (_with("model.layers.1.mlp.up_proj.bias", np.ones(64, "f")), "has the tensor blk.1.ffn_up"),
        (
            {
                "model_type": "qwen2",
                "edit": lambda w: w.pop("model.layers.1.self_attn.v_proj.bias"),
            },
            "lacks the tensor blk.1.attn_v.bias",
        ),
        ({"name": "\ud800"}, "config.json is truncated or damaged"),
        (_with("x" * 100_000, np.ones(1, "f")), r"tensor x{1,1000}\.\.\.x{1,1000} plays"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps .* must be above 0"),
        (_with("model.layers.0.self_attn.q_norm.weight", np.ones(8, "f")), "q_norm.weight plays"),
        (_with("model.norm.weight", np.ones(32, "int8")), "type I8 of model.norm.weight"),
        (_with("model.norm.weight", np.ones(31, "f")), r"output_norm.weight has the shape \(31,\)"),
        (
            {"edit": lambda weights: weights.pop("model.norm.weight")},
            "lacks the tensor output_norm",
        ),
        (
            {"tie_word_embeddings": False, "edit": lambda weights: weights.pop("lm_head.weight")},
            "lacks lm_head.weight",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_we_lack_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.load(write_folder(tmp_path, **changes))


@pytest.mark.parametrize(
    ("file", "keep", "message"),
    [
        (
            "model-00002-of-00002.safetensors",
            None,
            "shard model-00002-of-00002.safetensors is miss",
        ),
        ("model-00001-of-00002.safetensors", -9, "00001-of-00002.safetensors is truncated"),
        ("model-00001-of-00002.safetensors", 20, "00001-of-00002.safetensors is truncated"),
        ("config.json", 30, "config.json is truncated"),
        ("config.json", None, "no config.json"),
        ("model.safetensors.index.json", None, "pickle"),
    ],
)
def test_a_missing_or_truncated_file(tmp_path, file, keep, message):
    path = write_folder(tmp_path, shards=2) / file
    path.unlink() if keep is None else path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(qlab.Error, match=message):
        qlab.load(tmp_path)


def test_an_index_cannot_reach_out_of_its_folder(tmp_path):
    write_folder(tmp_path / "other")
    index = write_folder(tmp_path / "own", shards=2) / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"x": "../other/model.safetensors"}}))
    with pytest.raises(qlab.Error, match="files of the same folder"):
        qlab.load(index.parent)
    index.write_text(json.dumps({"weight_map": {"x": "long" * 100}}))
    with pytest.raises(qlab.Error, match="shard (long)+ is missing"):
        qlab.load(index.parent)


def test_the_limit_on_a_file_holds_for_all_shards_together(tmp_path):
    write_folder(tmp_path, shards=4)
    with qlab.set_limits(file_bytes=60_000), pytest.raises(qlab.Error, match="above the limit"):
        qlab.load(tmp_path)


def test_the_limits_on_the_small_files_and_on_the_number_of_tensors(tmp_path):
    spare = {f"{n}.rotary_emb.inv_freq": np.ones(1, "f") for n in range(30)}
    write_folder(tmp_path, edit=lambda weights: weights.update(spare))
    with qlab.set_limits(nodes=49), pytest.raises(qlab.Error, match="number of tensors .* is 50"):
        qlab.load(tmp_path)
    os.truncate(tmp_path / "config.json", (128 << 20) + 1)
    with pytest.raises(qlab.Error, match="config.json must be a file of at most 128 MiB"):
        qlab.load(tmp_path)


def test_a_config_that_notepad_has_saved(tmp_path):
    before, file = qlab.load(write_folder(tmp_path)), tmp_path / "config.json"
    file.write_text(file.read_text(), "utf-8-sig")
    assert qlab.load(tmp_path) == before


def test_without_a_tokenizer_only_ids_work(tmp_path):
    graph = pickle.loads(pickle.dumps(qlab.load(write_folder(tmp_path))))
    with pytest.raises(qlab.Error, match="has no tokenizer.json. Pass token ids"):
        qlab.run(graph, "Hello")


def test_a_name_on_the_hub_fetches_the_weights_only_of_a_model_that_can_run(tmp_path, monkeypatch):
    fetched = []

    def download(repo, file, revision):
        fetched.append((repo, file, revision))
        return tmp_path / "commit" / file

    monkeypatch.setattr("qlab_llm.hugging_face.hub.hf_hub_download", download)
    monkeypatch.setattr(
        "qlab_llm.hugging_face.hub.snapshot_download", lambda *_, **__: tmp_path / "commit"
    )
    write_folder(tmp_path / "commit", model_type="gemma")
    with pytest.raises(qlab.Error, match="Cannot load hf:some/one: its architecture 'gemma'"):
        qlab.load("hf:some/one")
    assert fetched == []

    qlab.save(qlab.load(write_folder(tmp_path / "commit")), tmp_path / "commit" / "q.gguf")
    assert qlab.load("hf:some/one-1.5").name == "one-1.5"
    assert qlab.load("hf:some/one/q.gguf@v2").name == "q"
    assert fetched == [
        ("some/one-1.5", "model.safetensors", "commit"),
        ("some/one", "q.gguf", "v2"),
    ]
    with pytest.raises(qlab.Error, match="hf:OWNER/NAME"):
        qlab.load("hf:one")


@pytest.mark.large
def test_a_base_install_imports_none_of_the_packages_and_names_the_extra():
    program = """
import sys, qlab
qlab.examples.load("digits-int8")
packages = {"gguf", "huggingface_hub", "safetensors", "tokenizers"}
assert not packages & set(sys.modules)
sys.modules.update(dict.fromkeys(packages))
qlab.examples.load("shakespeare")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)  # noqa: PLW1510
    assert "need qlab's extra [llm]: pip install gguf huggingface_hub" in done.stderr


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_clone_without_its_large_files(tmp_path, name):
    (write_folder(tmp_path) / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(qlab.Error, match=f"its {name} is a Git LFS pointer"):
        qlab.load(tmp_path)
