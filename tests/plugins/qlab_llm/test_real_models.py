import re

import numpy as np
import pytest

import qlab
from support import corpus
from support.gguf_files import llama_cpp, with_format

SMOLLM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_bundled_model_is_small_and_has_the_perplexity_that_transformers_gave():
    assert qlab.examples.path("shakespeare").stat().st_size < 1_000_000
    graph = qlab.examples.load("shakespeare")
    found = qlab.compare(graph, graph, qlab.examples.text())
    assert found.perplexity.value == pytest.approx(18.5071, abs=1e-3)


@pytest.mark.large
@pytest.mark.parametrize("number_format", ["q4_0", "q4_1", "iq4_nl", "mxfp4", "q4_k", "bfloat16"])
def test_llama_cpp_finds_the_perplexity_that_qlab_does(tmp_path, number_format):
    graph = quantized = qlab.examples.load("shakespeare")
    for node in graph.select("*.ffn_down" if number_format == "q4_k" else "op:fully_connected"):
        quantized = with_format(quantized, node.inputs[1], number_format)
    qlab.save(quantized, path := tmp_path / "q.gguf")
    (text := tmp_path / "text.txt").write_text(qlab.examples.text())
    options = ("-c", 128, "-b", 128, "--chunks", 8, "-t", 1)
    printed = "".join(llama_cpp("llama-perplexity", "-m", path, "-f", text, *options))

    found = qlab.compare(graph, quantized, qlab.text_windows(graph, text, windows=8), harm_tokens=0)
    second_halves = np.exp(np.mean([window.loss[64:] for window in found.windows]))
    assert float(re.search(r"PPL = ([\d.]+)", printed)[1]) == pytest.approx(
        second_halves, rel=0.005
    )


@pytest.mark.large
def test_smollm2_has_its_known_perplexity_after_saving(tmp_path):
    text = corpus.folder() / "samples" / "wikitext2-test-head.txt"
    try:
        graph = qlab.load(SMOLLM2)
    except qlab.Error as problem:
        if "cannot be fetched" not in str(problem):
            raise
        pytest.skip(str(problem))
    qlab.save(graph, tmp_path / "float.gguf")
    saved = qlab.load(tmp_path / "float.gguf")
    (tmp_path / "float.gguf").unlink()

    windows = qlab.text_windows(graph, text)
    np.testing.assert_array_equal(qlab.text_windows(saved, text), windows)
    found = qlab.compare(graph, saved, windows[:4])
    assert found.float_perplexity.value == pytest.approx(19.348, abs=0.02)
    assert (found.perplexity, found.layers) == (found.float_perplexity, ())
