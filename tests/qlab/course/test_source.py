"""`qlab.source` finds the code behind every name."""

import json
import linecache
import re
from functools import partial, wraps
from html import unescape
from pathlib import Path

import numpy as np
import pytest

import qlab
import qlab_example

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def registry():
    with qlab.Registry().activate() as registry:
        yield registry


def test_every_built_in_name_leads_to_lines_of_the_file_that_it_names(registry):
    passes = [name for name, each in registry.passes.items() if isinstance(each, qlab.Pass)]
    for name in [*registry.kernels, *passes, *qlab.quant.RESCALES, *registry.calibrators]:
        for excerpt in qlab.source(name).excerpts:
            root = CHECKOUT if excerpt.path.startswith("qlab/") else CHECKOUT / "plugins"
            text = (root / excerpt.path).read_text("utf-8")
            assert all(line.strip() in text for line in excerpt.code.splitlines()), name


def test_the_kernel_shown_is_the_one_that_a_plain_run_uses():
    graph, x = qlab.examples.load("digits-int8"), qlab.examples.samples().x[:1]
    kernels = qlab.run(graph, x, backend="plain", arithmetic="litert-reference").kernels
    for node in graph.nodes:
        used = qlab.source(node.op, kernel=kernels[node.name])
        assert qlab.source(node.op).code == used.code, node.op


def test_the_forms_hold_the_path_the_code_and_the_other_kernels():
    found = qlab.source("conv2d")
    assert found.path == "qlab_ops/layers/conv.py"
    assert repr(found).startswith(f"# {found.path}\ndef prepare_")
    assert found.code in unescape(re.sub("<[^>]*>", "", found._repr_html_()))
    assert json.loads(json.dumps(found.to_dict()))["code"] == found.code
    assert len(found.other_kernels) > 1
    for name, path, _ in found.other_kernels:
        assert qlab.source("conv2d", kernel=name).path == path


def generic(function, site, x):
    return qlab.Plan(function)


def thrice(x):
    return 3 * x


def test_it_looks_through_wrappers_and_passes_over_shortcuts():
    inner = partial(generic, thrice)
    qlab.register(
        [
            qlab.Kernel("relu", partial(generic, np.abs), fast_path=True),
            qlab.Kernel("relu", partial(generic, np.abs), backend="chip"),
            qlab.Kernel("relu", partial(generic, np.abs), methods=(qlab.Method.QLINEAR,)),
            qlab.Kernel("relu", wraps(inner)(lambda site, x: None)),
        ]
    )
    assert re.findall(r"def (\w+)", qlab.source("relu").code) == ["generic", "thrice"]


def test_an_op_that_only_moves_values_shows_its_own_function():
    assert "x.transpose(" in qlab.source("transpose").code


def test_a_pass_a_pipeline_a_rule_and_a_helper(registry):
    assert "the clamp's highest code" in qlab.source("remove-trivial-activation").code
    listing = {}
    exec(qlab.source("to-integer").code, listing)
    assert listing["stages"] == dict(registry.passes["to-integer"].stages)
    rule = qlab.source("double")
    assert rule.path == "qlab/quant/rescale.py"
    assert "DOUBLE = Rescale(" in rule.code
    assert "def shift_half_away(" in rule.code
    assert "SINGLE" not in rule.code
    assert qlab.source("dequantize", helper="dequantize").path == "qlab/quant/convert.py"


def test_a_plugin_and_a_cell(monkeypatch):
    qlab.register(qlab_example)
    assert qlab.source("mediapipe_transpose_conv").path == "qlab_example/transpose_conv.py"
    cell = '@qlab.register\n@qlab.op("same")\ndef same(site, x):\n    return qlab.Plan(abs)\n'
    exec(compile(cell, "<cell 1>", "exec"), {"qlab": qlab})
    with pytest.raises(qlab.Error, match="not kept the source of same"):
        qlab.source("same")
    lines = cell.splitlines(keepends=True)  # this is how IPython keeps a cell
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(cell), None, lines, "<cell 1>"))
    assert repr(qlab.source("same")) == f"# a notebook cell\n{cell.rstrip()}"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("conv2", {}, "Did you mean 'conv2d'"),
        ("remove_trivial_activation", {}, "Did you mean 'remove-trivial-activation'"),
        (None, {}, "no op, pass, rescaling rule or calibrator None"),
        ("conv2d", {"kernel": "fastest"}, "no kernel of 'conv2d' named 'fastest'"),
        ("conv2d", {"helper": "nothing"}, "no function that 'conv2d' calls named"),
        ("double", {"kernel": "x"}, "only an op has kernels"),
        ("to-integer", {"helper": "x"}, "is a pipeline"),
    ],
)
def test_a_wrong_name_is_told_the_way_out(name, options, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.source(name, **options)
