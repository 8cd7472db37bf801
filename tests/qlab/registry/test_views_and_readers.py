"""Views and data readers come from plugins, the built-in ones included."""

import json
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import qlab
from support.commands import qlab_command


@pytest.fixture(autouse=True)
def _own_registry():
    with qlab.Registry().activate():
        yield


@pytest.fixture
def graph():
    b = qlab.Builder()
    return b.build(b.op("relu", b.input("x", "float32", (1, 2))))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").mkdir()
    (path := tmp_path / "data" / "a.pairs").write_text("[[1, -2], [3, 4]]")
    return path


def read_pairs(path, request, warn):
    return np.float32(json.loads(path.read_text()))


def register_reader(read=read_pairs, recognizes=lambda path, start: path.suffix == ".pairs"):
    qlab.register(qlab.DataReader("pairs", recognizes, read), "mine")


def test_a_reader_serves_files_folders_streams_and_commands(graph, file, tmp_path):
    register_reader()
    assert qlab.load_data(file, graph).tolist() == [[1, -2], [3, 4]]
    file.with_name("b.pairs").write_text("[[-5, 6]]")
    expected = [[1, 0], [3, 4], [0, 6]]
    assert qlab.run(graph, qlab.stream_data(file.parent, graph)).outputs[0].tolist() == expected
    qlab.save(graph, model := tmp_path / "relu.tflite")
    assert qlab_command("run", model, "-i", file.parent, "-o", tmp_path / "y.npy").status == 0
    assert np.load(tmp_path / "y.npy").tolist() == expected
    file.with_name("labels.csv").write_text("1,2\n")
    with pytest.warns(qlab.DataWarning, match="Left out.*labels.csv"):
        assert len(qlab.load_data(file.parent, graph)) == 3


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"read": lambda *_: 1 / 0}, "raised ZeroDivisionError on"),
        ({"recognizes": lambda *_: 1 / 0}, "raised ZeroDivisionError on"),
        ({"read": lambda *_: None}, "raised TypeError on"),
        ({"read": lambda *_: ["1"]}, "must give arrays"),
        ({"read": lambda *_: []}, "found no samples"),
    ],
)
def test_a_faulty_reader_is_named(parts, message, graph, file):
    register_reader(**parts)
    with pytest.raises(qlab.Error, match=f"'mine', the data reader pairs {message}.*a.pairs"):
        qlab.load_data(file, graph)


def test_a_warning_that_the_user_made_an_error_stays_a_data_warning(graph, file):
    register_reader(lambda path, request, warn: warn("is odd."))
    with warnings.catch_warnings(action="error"), pytest.raises(qlab.DataWarning, match="is odd"):
        qlab.load_data(file, graph)


def test_the_built_in_readers_and_views_can_be_blocked(graph, file):
    with qlab.block("qlab_data_readers"), pytest.raises(qlab.Error, match="no plugin with data"):
        qlab.load_data(file, graph)
    with qlab.block("qlab_views"):
        assert graph._repr_mimebundle_() == {}
        assert not hasattr(qlab.widgets, "quantizer")
    assert "image/svg+xml" in graph._repr_mimebundle_()


def test_a_view_appears_and_overrides_for_as_long_as_it_is_registered():
    built_in = qlab.widgets.quantizer
    with qlab.register([qlab.ViewDef("quantizer", len), qlab.ViewDef("mine", "math:sqrt")]):
        assert qlab.widgets.quantizer is len
        assert qlab.widgets.mine(9) == 3
        assert "mine" in dir(qlab.widgets)
    assert qlab.widgets.quantizer is built_in
    with pytest.raises(AttributeError, match="Did you mean 'quantizer'"):
        _ = qlab.widgets.quantiser


def test_a_faulty_view_is_named(graph):
    qlab.register([qlab.ViewDef("lost", "math:lost"), qlab.ViewDef("g", str, qlab.Graph)], "mine")
    with pytest.raises(qlab.Error, match="'mine', the view lost raised AttributeError"):
        _ = qlab.widgets.lost
    with pytest.raises(qlab.Error, match="'mine', the view g must give a dict"):
        graph._repr_mimebundle_()
    for arguments in (("my-view", len), ("view", 3), ("view", len, qlab.Audit)):
        with pytest.raises(qlab.Error, match="a name such as|must be"):
            qlab.ViewDef(*arguments)


def python(code, **environment):
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    return subprocess.check_output(command, text=True, env=os.environ | environment).strip()


def test_loading_the_plugins_loads_nothing_heavy():
    heavy = {"matplotlib", "ipywidgets", "onnx", "numba", "PIL", "pygments", "ml_dtypes"}
    code = f"import sys, qlab; qlab.current_registry(); print({heavy} & set(sys.modules))"
    assert python(code) == "set()"


def test_an_installed_plugin_may_import_a_view_at_its_top(tmp_path):
    (tmp_path / "eager.py").write_text(
        "import qlab\nfrom qlab.widgets import explorer\n"
        "qlab_views = qlab.hookimpl(lambda: [qlab.ViewDef('again', explorer)])\n"
    )
    (info := tmp_path / "eager-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: eager\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[qlab]\neager = eager\n")
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import eager, qlab; "
    assert python(code + "print(qlab.widgets.again.__name__)") == "explorer"
