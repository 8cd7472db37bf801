import json

import pytest

import qlab
from support.commands import qlab_command
from support.gguf_files import rewritten, tensors_in

DATA = ("--data", "play.txt", "--window", 32, "--windows", 2)


@pytest.fixture(autouse=True)
def _in_a_folder_with_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "play.txt").write_text(qlab.examples.text()[:500])


def q4_0_file():
    return rewritten(qlab.examples.path("shakespeare"), "q.gguf", types=lambda *_: "Q4_0")


def test_compare_gives_the_figures_and_holds_them_to_a_threshold():
    arguments = ("compare", "shakespeare", q4_0_file(), *DATA)
    status, out, _ = qlab_command(*arguments, "--json", "--max-kl", 1)
    figures = json.loads(out)
    assert (status, figures["tokens"], len(figures["layers"])) == (0, 62, 22)
    assert 0 < figures["kl_error"] < figures["kl"] < 1

    status, out, err = qlab_command(*arguments, "--harm-tokens", 0, "--max-kl", figures["kl"] / 2)
    assert (status, "over --max-kl" in err) == (1, True)
    assert f"KL divergence {figures['kl']:.4g} ±" in out

    status, _, err = qlab_command(*arguments, "--harm-tokens", 0, "--min-layer-sqnr", 200)
    assert (status, "nothing to judge" in err) == (2, True)


def test_info_counts_one_window_and_names_the_formats():
    status, out, _ = qlab_command("info", q4_0_file())
    weights = 512 * 64 + 3 * (2 * 64 * 64 + 2 * 32 * 64 + 3 * 256 * 64)
    attention = 3 * 2 * 128 * 64
    assert status == 0
    assert f"{128 * (weights + attention):,} multiply-adds" in out
    assert f"Its matrices are 22 in q4_0 ({weights // 32 * 18:,} bytes)." in out


def test_quantize_keeps_the_activations_float_and_writes_a_file_that_reads_text():
    status, out, _ = qlab_command(
        "quantize", "shakespeare", *DATA, "--weights", "q4_0", "-o", "q.gguf"
    )
    assert (status, out.splitlines()[0]) == (0, "Wrote q.gguf.")
    assert tensors_in("q.gguf")["blk.2.ffn_down.weight"][0] == "Q4_0"
    float_graph, graph = qlab.examples.load("shakespeare"), qlab.load("q.gguf")
    assert graph.language.vocabulary == float_graph.language.vocabulary
    assert 0 < qlab.compare(float_graph, graph, "play.txt", harm_tokens=0).kl.value < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("-o", "q.gguf", "--weights", "nf4"), "cannot hold nf4. Choose bfloat16, q8_0"),
        (("-o", "q.gguf", "--weights", "q4_0", "--activations", "int8"), "holds only weights"),
        (("-o", "nowhere/q.gguf", "--weights", "q4_0"), "no such folder"),
        (("-o", "q.bin", "--weights", "q4_0"), "End it in .gguf"),
    ],
)
def test_a_job_that_could_not_be_saved_is_refused_before_it_starts(monkeypatch, options, message):
    monkeypatch.setattr(qlab, "quantize", None)
    status, _, err = qlab_command("quantize", "shakespeare", *DATA, *options)
    assert (status, message in err) == (2, True)
