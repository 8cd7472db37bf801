from collections import Counter

import gguf
import numpy as np
import pytest

import qlab
from support.gguf_files import rewritten
from support.plain_llama import divergences, greedy, log_probabilities, weights_in
from support.views import curve

TYPES, FLOAT_FILE = gguf.GGMLQuantizationType, qlab.examples.path("shakespeare")
EXACT, WORST = weights_in(FLOAT_FILE), "blk.0.ffn_down.weight"


@pytest.fixture
def lesson(lesson):
    lesson.run("folder =")
    with lesson["folder"]:
        yield lesson


def runs(lesson, weights):
    """Give the log probabilities for each window of the lesson's sample."""
    windows = qlab.text_windows(lesson["model"], lesson["text"][-600:])
    return [log_probabilities(weights, window) for window in windows]


def each_kl(right, found):
    return np.concatenate(list(map(divergences, right, found)))


def test_where_the_bytes_go(lesson, capsys):
    lesson.says("only 217,536 weights", "would take 108,768 bytes", "5.6 bits for each weight")
    assert sum(each.size for each in EXACT.values()) == 217_536 == 2 * 108_768
    size = lesson["path"].stat().st_size
    assert round(8 * size / 217_536, 1) == 5.6

    lesson.run("GGUFReader")
    file, printed = lesson["file"], capsys.readouterr().out.splitlines()[-4:]
    assert sum(int(line.split()[-2].replace(",", "")) for line in printed) == size
    lesson.says("matrices are in Q4_0, at 4.5 bits", "got 8-bit codes", "they stay float")
    for each in file.tensors:
        kind = "F32" if "norm" in each.name else "Q8_0" if "embd" in each.name else "Q4_0"
        assert each.tensor_type.name == kind
    assert gguf.GGML_QUANT_SIZES[TYPES.Q4_0] == (32, 18)

    lesson.says("a table with a row for each token", "It works twice here")
    assert len(EXACT["token_embd.weight"]) == len(file.fields["tokenizer.ggml.tokens"].data)
    assert "output.weight" not in EXACT

    lesson.says("Most of it is the **tokenizer**", 'the file has no nodes. It only says "llama"')
    fields = [field for name, field in file.fields.items() if name.startswith("tokenizer")]
    assert sum(part.nbytes for field in fields for part in field.parts) > file.data_offset / 2
    assert {name.split(".")[0] for name in file.fields} == {"GGUF", "general", "llama", "tokenizer"}
    lesson.says("is how this tokenizer writes a space")
    assert lesson["model"].language.vocabulary[332] == "Ġwe"
    assert lesson["model"].language.decode([332]) == " we"


def test_a_blocks_bytes(lesson):
    lesson.says("The first two are its scale, as a float16. Each of the other 16 holds two codes")
    lesson.run("GGUFReader")
    lesson.run("some tokens")
    lesson.solve("read_q4_0")
    block = lesson["down"].data[0, :18]
    found = lesson["read_q4_0"](float(block[:2].view(np.float16)[0]), block[2:])
    assert found.tolist() == gguf.dequantize(block, TYPES.Q4_0).tolist()


@pytest.mark.large
def test_what_was_lost_and_by_which_tensor(lesson, capsys):
    lesson.run("sample =")
    rounded = weights_in(lesson["path"])
    right, found = runs(lesson, EXACT), runs(lesson, rounded)
    kl = each_kl(right, found)
    alike = np.mean([(a.argmax(1) == b.argmax(1))[:-1] for a, b in zip(right, found, strict=True)])
    printed = capsys.readouterr().out
    assert f"KL divergence {kl.mean():.3f} ± " in printed
    assert f"top token {alike:.0%}" in printed

    lesson.says("0 if they agree, and else above 0", "starts at the worst one", "spread evenly")
    assert not each_kl(right, right).any()
    assert kl.min() > 0
    assert kl.max() > 10 * kl.mean()
    view = lesson.run("widgets.next_tokens")
    assert 127 * view.settings["window"] + view.settings["token"] - 1 == kl.argmax()

    lesson.says("the same first choice, do they go on to write the same?")
    tokens = lesson["comparison"].windows[1].tokens
    written = [[greedy(w, tokens[:at], 16) for w in (EXACT, rounded)] for at in (17, 18, 20, 21)]
    assert any(first[0] == second[0] and first != second for first, second in written)

    lesson.says("Which tensor does the most harm?", "all have the same size", "Size does not tell")
    matrices = {name: values for name, values in rounded.items() if values.ndim == 2}
    harms = {n: each_kl(right, runs(lesson, EXACT | {n: w})).mean() for n, w in matrices.items()}
    view = lesson.run("widgets.tensor_map(comparison)")
    assert view.settings["tensor"] == max(harms, key=harms.get) == WORST
    assert len({EXACT[name].size for name in harms if "ffn" in name}) == 1
    mildest = min((name for name in harms if "ffn" in name), key=harms.get)
    assert harms[WORST] > 3 * harms[mildest]

    lesson.says("Does the clamp stay the same", "the largest of all. Why does it do so little harm")
    assert len(set(curve(view, "clamps")[1])) == 8
    assert max(EXACT, key=lambda name: EXACT[name].size) == "token_embd.weight"
    assert harms["token_embd.weight"] < harms[WORST] / 20
    assert "of 256 levels" in view.set(tensor="token_embd.weight").words.value

    lesson.says("the file's divergence falls by less than that tensor's harm")
    left = each_kl(right, runs(lesson, rounded | {WORST: EXACT[WORST]})).mean()
    assert 0 < kl.mean() - left < harms[WORST]


@pytest.mark.large
def test_three_files_of_one_size(lesson, capsys):
    lesson.says("has Q4_0's 18 bytes, but its 16 levels crowd near 0", "be exactly 0?")
    assert gguf.GGML_QUANT_SIZES[TYPES.IQ4_NL] == (32, 18)
    levels = gguf.quants.IQ4_NL.kvalues
    assert np.diff(levels)[7] < np.diff(levels)[0] / 2
    assert 0 not in levels

    lesson.says("the same size, and the last has less than half the divergence of the first")
    lesson.run("sample =")
    lesson.run("for weights, rounding")
    names = ("q4_0-nearest", "iq4_nl-nearest", "iq4_nl-gptq")
    paths = [lesson["path"].with_name(f"{name}.gguf") for name in names]
    assert len({path.stat().st_size for path in paths}) == 1
    kl = [each_kl(runs(lesson, EXACT), runs(lesson, weights_in(path))).mean() for path in paths]
    assert kl[2] < kl[0] / 2 < kl[1] < kl[0]
    lines = capsys.readouterr().out.splitlines()[-3:]
    assert [line.split()[-3] for line in lines] == [f"{each:.3f}" for each in kl]

    lesson.says("The last two even have the same format")
    second, third = ([t.tensor_type for t in gguf.GGUFReader(path).tensors] for path in paths[1:])
    assert second == third


def test_q4_k_falls_back(lesson):
    lesson.says("in 256s, and takes 144 bytes", "Q5_0, with 22 bytes for 32 weights")
    assert [gguf.GGML_QUANT_SIZES[kind] for kind in (TYPES.Q4_K, TYPES.Q5_0)] == [
        (256, 144),
        (32, 22),
    ]
    lesson.says("rows have 64 weights, but for those of `ffn_down`, which have 256")
    assert all(w.shape[-1] == (256 if "down" in name else 64) for name, w in EXACT.items())

    lesson.says("Only 3 of the 22 matrices are in Q4_K", "each weight lies on its level")
    view = lesson.run("q4_k =")
    qlab.save(lesson["q4_k"], lesson["path"])
    kinds = Counter(t.tensor_type.name for t in gguf.GGUFReader(lesson["path"]).tensors)
    assert kinds == {"Q4_K": 3, "Q5_0": 18, "Q8_0": 1, "F32": 7}
    assert set(curve(view, "rounded")[0]) <= set(curve(view, "levels")[0])


@pytest.mark.large
def test_the_lines_for_a_real_model_work_on_the_bundled_one(lesson, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one.txt").write_text(lesson["text"][:5000])
    (tmp_path / "another.txt").write_text(lesson["text"][-1200:])
    shown = []
    names = {"qlab": qlab, "Path": lesson["Path"], "display": lambda *views: shown.extend(views)}
    name = '"hf:HuggingFaceTB/SmolLM2-135M-Instruct"'
    exec(lesson.unrun_lines().replace(name, repr(str(FLOAT_FILE))), names)
    assert "in iq4_nl" in shown[0].scene.verdict
    assert shown[1].scene.columns[1].name == "mine"

    lesson.says("even one that qlab cannot run")
    rewritten(FLOAT_FILE, "download.gguf", keys={"general.architecture": "other"})
    assert "in float32" in qlab.widgets.tensor_map("download.gguf").scene.verdict
