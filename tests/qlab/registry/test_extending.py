"""A stranger's op, from one cell, in every tool."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest

import qlab
from qlab import Decision, Node, Patch, QuantParams
from support.commands import qlab_command

X = np.linspace(-2, 2, 60, dtype=np.float32).reshape(-1, 3)


@qlab.op("power", attrs={"exponent": qlab.Attr(2)})
def power(site, x):
    """Raises to a power."""
    return qlab.plan_over_reals(site, lambda x: x ** site.attrs["exponent"], x)


@pytest.fixture
def twin():
    with qlab.register(power):
        b = qlab.Builder()
        yield b.build(b.op("power", b.input("x", "float32", (1, 3)), exponent=3, name="y"))


def test_every_tool_takes_the_op(twin):
    graph = qlab.quantize(twin, X, overrides={0: {"output_range": (-1.28, 1.27)}})
    assert [(node.op, graph.tensors["y"].quant) for node in graph.nodes] == [
        ("power", QuantParams(np.float32(0.01)))
    ]
    assert not qlab.run(graph, X).caveats
    assert qlab.plot.ranges(graph).axes[0].patches[0].get_width() == pytest.approx(2.55)
    story = qlab.explain(graph, [[0, 0.5, 2]], 0, (0, 1))
    assert (story.value, "power of that" in str(story)) == (13, True)  # 0.502^3 is 0.1265
    assert qlab.profile(graph, X)["y"].clipped == np.sum(np.abs(X) ** 3 > 1.28)
    flooring = qlab.Arithmetic("chip", "", {"power": qlab.Rounding(mode="floor")})
    assert qlab.diff(graph, X, against=flooring).first.op == "power"
    assert qlab.compare(twin, graph, X)[0].cause == "clipping"


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_the_op_survives_saving(twin, suffix, tmp_path):
    graph = qlab.quantize(twin, X)
    qlab.save(graph, path := tmp_path / f"m{suffix}")
    loaded = qlab.transform(qlab.load(path), "fold-qdq").graph
    (node,) = (node for node in loaded.nodes if "quantize" not in node.op)
    assert (node.op, dict(node.attrs)) == ("power", {"exponent": 3})
    assert np.array_equal(qlab.run(loaded, X)["y"], qlab.run(graph, X)["y"])

    with qlab.Registry().activate():  # without the plugin, it passes through as an opaque node
        qlab.save(qlab.load(path), path)
        with pytest.raises(qlab.Error, match="no kernel for the op 'power'"):
            qlab.run(qlab.load(path), X)
    assert np.array_equal(qlab.run(qlab.load(path), X)["y"], qlab.run(graph, X)["y"])


def test_a_with_block_gives_back_what_it_replaced(twin):
    with qlab.register(
        qlab.op("power", attrs=power[0].attrs)(lambda site, x: qlab.Plan(np.negative))
    ):
        assert qlab.run(twin, [[1.0, 2, 3]])["y"].tolist() == [[-1, -2, -3]]
    assert qlab.run(twin, [[1.0, 2, 3]])["y"].tolist() == [[1, 8, 27]]


def test_blocking(monkeypatch):
    with qlab.block("qlab_audits"):
        assert not qlab.current_registry().audits
    assert qlab.current_registry().audits
    monkeypatch.setenv("QLAB_BLOCK", "qlab_audits,qlab_ptq")
    assert not qlab.Registry().calibrators
    with pytest.raises(qlab.Error, match="Did you mean 'qlab_audits'"):
        qlab.block("qlab_audit")


def test_the_listing_and_a_result_say_who_did_what():
    @qlab.kernel("softmax")
    def picky(site, x):
        raise qlab.Declined("not today")

    graph = qlab.examples.load("digits-int8")
    with qlab.register([picky, qlab.Calibrator("mse", max)], "mine"):
        first = json.loads(qlab_command("plugins", "--json").out)["plugins"][0]
        assert "overrides: the numpy kernels of softmax (qlab_ops)" in qlab_command("plugins").out
        result = qlab.run(graph, qlab.examples.samples().x[:1], backend="numpy")
    assert first["overrides"] == [
        "the numpy kernels of softmax (qlab_ops)",
        "the calibrator mse (qlab_ptq)",
    ]
    assert result.declined["softmax_12"]["softmax/numpy/picky"] == "not today"
    assert result.kernels["softmax_12"].startswith("softmax/numpy/prepare")


def patching(make):
    return qlab.Pass("p", lambda graph, node: Decision(node, "go", (), make(node)), "lossy")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (qlab.OpDef("relu", shapes=lambda *_: 1 / 0), "the op relu raised ZeroDivisionError"),
        (qlab.Kernel("relu", lambda *_: np.abs), "the kernel relu/numpy/<lambda> must give a Plan"),
        (
            qlab.Kernel("relu", lambda *_: qlab.Plan(lambda x: x.__iadd__(1))),
            "the kernel .* raised ValueError",
        ),
        (patching(lambda node: Patch(remove=["relu_0"])), "the pass p made an invalid patch"),
        (
            patching(lambda node: Patch([Node("n", "add", ["x"], ["y"])], remove=["relu_0"])),
            "the pass p made an invalid patch.*1 input",
        ),
        (patching(lambda node: Patch(["relu"])), "the pass p raised TypeError"),
        (patching(lambda node: node), "the pass p raised TypeError"),
        (
            qlab.Pass("p", lambda graph, node: None, "lossy", setup=lambda graph: {}[0]),
            "the pass p raised KeyError",
        ),
        (qlab.Format("f", (".f",), bool, lambda *_: None), "the file format f must give a Graph"),
        (
            qlab.Format("f", (".f",), lambda content: content[9**9], max),
            "the file format f raised IndexError",
        ),
    ],
)
def test_a_faulty_plugin_is_named_and_the_graph_untouched(record, message):
    def make():
        b = qlab.Builder()
        return b.build(b.op("relu", b.input("x", "float32", (1,)), name="y"))

    graph = make()
    uses = {
        qlab.Pass: lambda: qlab.transform(graph, "p"),
        qlab.Format: lambda: qlab.examples.load("digits-int8"),
    }
    with (
        qlab.register(record, "mine"),
        pytest.raises(qlab.Error, match=f"plugin 'mine', {message}"),
    ):
        uses.get(type(record), lambda: qlab.run(graph, [1.0]))()
    assert graph == make()


def test_the_example_uses_only_public_names():
    sources = list((Path(__file__).parents[3] / "plugins/example/src").rglob("*.py"))
    nodes = [node for file in sources for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("qlab") and "example" not in name} == {
        "qlab.quant"
    }
    used = {
        n.attr
        for n in nodes
        if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") == "qlab"
    }
    assert set() < used <= set(qlab.__all__)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("taken", "there already"),
        ("../up", "no name for a package"),
        ("json", "knows the name"),
        ("qlab-ops", "knows the name"),
    ],
)
def test_new_plugin_never_overwrites_or_shadows(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("taken").mkdir()
    outcome = qlab_command("new-plugin", name)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert [path.name for path in tmp_path.rglob("*")] == ["taken"]
