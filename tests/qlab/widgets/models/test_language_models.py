"""The views of a language model, against the `gguf` package and a Llama that uses no qlab."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import gguf
import numpy as np
import pytest

import qlab
from qlab import widgets
from support.gguf_files import rewritten, with_format, with_values
from support.plain_llama import divergences, greedy, log_probabilities, weights_in
from support.student import row
from support.views import curve, marks, sweep

FLOAT_FILE = qlab.examples.path("shakespeare")
TEXT = qlab.examples.text()[:60]
DOWN = "blk.0.ffn_down.weight"
TYPES = {
    "attn_q": "Q4_0",
    "attn_k": "Q4_1",
    "attn_v": "Q5_1",  # which is no format of qlab's
    "attn_output": "BF16",
    "ffn_gate": "MXFP4",
    "ffn_up": "F16",
    "ffn_down": "Q4_0",
}


def type_for(name, _):
    return TYPES.get(name.split(".")[-2], "Q8_0")


@pytest.fixture(scope="module")
def graph():
    return qlab.load(FLOAT_FILE)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return rewritten(FLOAT_FILE, tmp_path_factory.mktemp("gguf") / "mixed.gguf", types=type_for)


@pytest.fixture(scope="module")
def comparison(graph, mixed):
    return qlab.compare(graph, qlab.load(mixed), TEXT)


def drawn(view, name):
    return next(each for each in view.figure.map.collections if each.get_gid() == name)


def dots(view):
    return np.sort(np.hstack([curve(view, kind)[0] for kind in ("rounded", "zeroed", "clipped")]))


@pytest.mark.parametrize(
    "architecture", [pytest.param("llama", marks=pytest.mark.large), "one-of-tomorrow"]
)
def test_a_file_alone_shows_what_the_gguf_package_reads(tmp_path, architecture):
    keys = {"general.architecture": architecture}
    path = rewritten(FLOAT_FILE, tmp_path / "model.gguf", types=type_for, keys=keys)
    tensors, weights = gguf.GGUFReader(path).tensors, weights_in(path)
    view = widgets.tensor_map(path)
    assert sorted(view.controls["tensor"].options) == sorted(weights)
    assert eval(view.code).words.value == view.words.value
    assert [label.get_text() for label in view.figure.map.get_xticklabels()][1:] == ["0", "1", "2"]

    kinds = [label.get_text() for label in view.figure.map.get_yticklabels()]
    cells = {tuple(each.vertices[:4].mean(0)) for each in drawn(view, "q4_0").get_paths()}
    assert cells == {(x, kinds.index(kind)) for x in (1, 2, 3) for kind in ("attn_q", "ffn_down")}
    for each in (t for t in tensors if not re.match(r"blk\.[02]", t.name)):
        scene = view.make_scene(each.name, 0, 0)
        assert (
            f"{each.n_bytes:,} bytes, or {8 * each.n_bytes / each.n_elements:.4g}" in scene.verdict
        )
    for name in ("attn_k", "attn_output", "ffn_gate", "ffn_up"):
        view.set(tensor=f"blk.1.{name}.weight", row=5, column=40)
        np.testing.assert_allclose(curve(view, "row")[1], weights[f"blk.1.{name}.weight"][5], 1e-6)
        assert bool(marks(view, "clamp")) == (name in ("attn_k", "ffn_gate"))
    assert "cannot open those of q5_1" in view.set(tensor="blk.1.attn_v.weight").words.value
    assert not marks(view, "row")


@pytest.mark.parametrize(("name", "width"), [("q4_k", 32), ("q6_k", 16), ("iq4_nl", 32)])
def test_a_stored_block_lies_on_its_levels(graph, tmp_path, name, width):
    qlab.save(with_format(graph, DOWN, name), path := tmp_path / "model.gguf")
    view = widgets.tensor_map(path, tensor=DOWN, row=63, column=255)
    block = weights_in(path)[DOWN][63, -width:]
    np.testing.assert_allclose(dots(view), np.sort(block), atol=1e-7)
    levels = curve(view, "levels")[0][::3]
    assert np.abs(block[:, None] - levels).min(axis=1).max() < 1e-7


def test_the_dots_are_each_tensors_harm(comparison, mixed):
    view, tokens = widgets.tensor_map(comparison), comparison.windows[0].tokens
    exact, rounded = weights_in(FLOAT_FILE), weights_in(mixed)
    right = log_probabilities(exact, tokens)
    harms = {
        name: divergences(right, log_probabilities(exact | {name: values}, tokens)).mean()
        for name, values in rounded.items()
        if values.ndim == 2
    }
    assert view.settings["tensor"] == max(harms, key=harms.get)
    found = drawn(view, "harm")
    areas = dict(zip(map(tuple, found.get_offsets().data), found.get_sizes(), strict=True))
    shares = {name: areas[view.figure.places[name]] / max(areas.values()) for name in harms}
    most = max(harms.values())
    assert shares == pytest.approx({name: kl / most for name, kl in harms.items()}, abs=0.002)


@pytest.mark.large
def test_each_control_of_the_map(comparison):
    exact, view = weights_in(FLOAT_FILE), widgets.tensor_map(comparison, tensor=DOWN, row=63)
    for settings in sweep(view):
        name, index, column = settings.values()
        if "attn_v" not in name:
            np.testing.assert_array_equal(curve(view, "row")[1], np.atleast_2d(exact[name])[index])
        if "ffn_down" in name:
            block = exact[name][index, column // 32 * 32 :][:32]
            np.testing.assert_array_equal(dots(view), np.sort(block))
            farthest = max(block, key=abs)
            ends = sorted([farthest, -7 / 8 * farthest])
            np.testing.assert_allclose(curve(view, "clamp")[0][::3], ends, 1e-3)
            assert len(curve(view, "clipped")[0]) == np.sum(block / farthest <= -7.5 / 8)


def test_rescaled_channels_are_drawn_with_their_factors(graph):
    factors = np.float32(np.geomspace(0.25, 4, 256))
    scaled = graph.tensors[DOWN].data * factors
    other = with_format(with_values(graph, {DOWN: lambda _: scaled}), DOWN, "q8_0")
    view = widgets.tensor_map(qlab.compare(graph, other, TEXT, harm_tokens=0))
    view.set(tensor=f"codes of {DOWN}")
    np.testing.assert_allclose(curve(view, "row")[1], scaled[0], 0.03)
    assert "channel factors" in row(view, "rescaled")


def test_a_renamed_tensor_keeps_its_cell(graph):
    places = widgets.tensor_map(graph.with_tensors_renamed({DOWN: "c7"})).figure.places
    assert places["c7"] == (1, places["blk.1.ffn_down.weight"][1])


def test_odd_tensors_of_an_unknown_architecture(tmp_path):
    odd = {
        "v.blk.7.<b>$x^$\u4e2d": np.float32([[1, np.nan]]),
        "blk.0.ffn_up_exps.weight": np.arange(24, dtype=np.float32).reshape(2, 3, 4),
        "blk.0.ssm_a": np.zeros(1, np.float32),
    }
    keys = {"general.architecture": "other"}
    path = rewritten(FLOAT_FILE, tmp_path / "odd.gguf", keys=keys, edit=lambda all: all.update(odd))
    view, (markup, experts, zero) = widgets.tensor_map(path), odd
    assert "<b>$" not in view.set(tensor=markup).words.value
    assert "NaN" in row(view, "row")
    view._repr_mimebundle_()  # a missing letter would warn, and "$x^$" would not parse
    assert curve(view.set(tensor=experts, row=5), "row")[1].tolist() == [20, 21, 22, 23]
    assert curve(view.set(tensor=zero), "row")[1].tolist() == [0]


def test_a_scale_for_each_channel():
    graph = qlab.examples.load("digits-int8")
    node = next(node for node in graph.nodes if "depthwise" in node.op)
    weights = graph.tensors[node.inputs[1]]
    view = widgets.tensor_map(graph, tensor=weights.name, row=2)
    scale = weights.quant.scale[2]
    np.testing.assert_allclose(curve(view, "row")[1], weights.data[..., 2].ravel() * scale, 1e-6)
    np.testing.assert_allclose(curve(view, "clamp")[0][::3], [-128 * scale, 127 * scale], 1e-6)

    bias = graph.tensors[node.inputs[2]]  # int32, whose levels would fill the memory
    view.set(tensor=bias.name, row=2)
    np.testing.assert_allclose(curve(view, "row")[1], bias.data[2] * bias.quant.scale[2], 1e-6)
    assert not marks(view, "levels")


class Page(HTMLParser):
    """The tags of some HTML, and each token's attributes with its text."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.tokens, self._attributes = set(), [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._attributes = dict(attrs)

    def handle_data(self, data):
        if "title" in self._attributes:
            self.tokens.append({**self._attributes, "text": data})


@pytest.mark.large
def test_each_control_of_the_text(graph, mixed):
    ids = graph.language.encode(TEXT)
    pieces = [ids[np.newaxis, :20], ids[np.newaxis, 20:26]]
    view = widgets.next_tokens(qlab.compare(graph, qlab.load(mixed), pieces, harm_tokens=0))
    view.controls["length"].max = 5
    models, decode = [weights_in(FLOAT_FILE), weights_in(mixed)], graph.language.decode
    for settings in sweep(view):
        tokens, at = pieces[settings["window"]][0], settings["token"]
        logs = [log_probabilities(weights, tokens) for weights in models]
        for column, weights, own in zip(view.scene.columns, models, logs, strict=True):
            wanted = [*np.argsort(-own[at - 1])[:5], tokens[at]]
            for line, token in zip([*column.choices, column.real], wanted, strict=True):
                share, text = line.split(maxsplit=1)
                assert text == repr(decode([token]))
                found = float(share.strip("<%")) / 100
                assert found == pytest.approx(np.exp(own[at - 1, token]), abs=0.0006)
            assert column.continuation == decode(greedy(weights, tokens[:at], settings["length"]))

        kl, spans = divergences(*logs), Page(view.words.value).tokens
        shades = [float(re.search(r"([\d.]+)\)", span["style"])[1]) for span in spans]
        steps = np.digitize(kl, [0.01, 0.03, 0.1, 0.3, 1])
        assert shades == [0, *np.take([0, 0.1, 0.22, 0.36, 0.52, 0.72], steps)]
        assert [i for i, span in enumerate(spans) if "outline" in span["style"]] == [at]
    assert view.set(window=1).set(window=0).settings["token"] == 1 + np.argmax(
        divergences(*(log_probabilities(weights, ids[:20]) for weights in models))
    )


def test_text_stays_text(graph):
    text = '<script>a("&amp;")</script> $x^$ \u4e2d\u6587 \x1b\n<|endoftext|>.'
    named = replace(graph, name="<img src=x>")
    comparison = qlab.compare(graph, named, text, harm_tokens=0)
    view = widgets.next_tokens(comparison, token=1, length=2)
    page = Page(view.words.value)
    assert page.tags == {"div", "span", "b", "table", "tr", "td", "pre"}
    shown = "".join(span["text"] for span in page.tokens).replace("\N{MIDDLE DOT}", "")
    assert shown == text.replace("\x1b\n", "\\x1b\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}\n")
    assert "Both models write the same." in view.scene.verdict
    assert eval(view.code).words.value == view.words.value

    (axes,) = view.scene.passage.figure().axes
    assert "$x^$ ··\\u4e2d··\\u6587" in "".join(label.get_text() for label in axes.texts)
    assert view._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")


def test_a_continuation_ends_at_the_stop_token(graph):
    ids = graph.language.encode(TEXT)[:8]
    written = greedy(weights_in(FLOAT_FILE), ids[:7], 3)
    language = replace(graph.language, stop_token=written[2], vocabulary=())
    bare = replace(graph, language=language)
    view = widgets.next_tokens(qlab.compare(bare, bare, ids, harm_tokens=0), token=7)
    assert view.scene.columns[0].continuation == "".join(f"[{token}]" for token in written)


def test_bad_arguments(graph, comparison):
    for call, words in [
        (lambda: widgets.next_tokens(graph), "qlab.compare"),
        (lambda: widgets.next_tokens(comparison, token=0), "token must be from 1"),
        (lambda: widgets.next_tokens(comparison, window=1), "window must be from 0 to 0"),
        (lambda: widgets.tensor_map(graph, tensor="blk.0.ffn_down"), DOWN),
        (lambda: widgets.tensor_map(graph, tensor=DOWN, row=64), "row must be from 0 to 63"),
        (lambda: widgets.tensor_map(3), "Expected a qlab.Graph"),
    ]:
        with pytest.raises(qlab.Error, match=words):
            call()
