import subprocess
import sys
import textwrap

import numpy as np
import pytest

import qlab

BUILT_IN = [plugin.name for plugin in qlab.Registry().plugins]


def relu_graph():
    b = qlab.Builder()
    return b.build(b.op("relu", b.input("x", "float32", (1,))))


def constant_relu(value):
    return qlab.Kernel("relu", lambda site, x: qlab.Plan(lambda x: np.full_like(x, value)))


def relu_of_one():
    return qlab.run(relu_graph(), [1.0]).outputs[0].item()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Make a module look like an installed plugin."""

    def install(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[qlab]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_without_plugins_the_core_says_which_kernel_is_missing():
    graph = relu_graph()
    with qlab.Registry(blocked=BUILT_IN).activate() as registry:
        assert not any([registry.ops, registry.passes, registry.formats])
        with pytest.raises(qlab.Error, match="relu_0.*no kernel for the op 'relu'"):
            qlab.run(graph, [1.0])
        with pytest.raises(qlab.Error, match="no format plugin"):
            qlab.examples.load("digits-int8")


def test_importing_qlab_loads_no_plugin_and_nothing_heavy():
    heavy = [*BUILT_IN, "matplotlib", "ipywidgets", "onnx", "numba", "gguf", "tokenizers"]
    code = f"import sys, qlab; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_registered_wins_over_installed_which_wins_over_built_in(install):
    install(
        "zz_sevens",
        """
        import qlab

        @qlab.hookimpl
        def qlab_kernels():
            return [qlab.Kernel("relu", lambda site, x: qlab.Plan(lambda x: x * 7))]
        """,
    )
    with qlab.Registry().activate():
        assert relu_of_one() == 7
        with qlab.register(constant_relu(8)):
            assert relu_of_one() == 8
        assert relu_of_one() == 7
    assert relu_of_one() == 1


def test_registering_a_name_again_replaces_it():
    with qlab.Registry().activate():
        qlab.register(constant_relu(2), "mine")
        qlab.register(constant_relu(3), "mine")
        assert relu_of_one() == 3
        qlab.unregister("mine")
        assert relu_of_one() == 1


def test_a_kernel_that_declines_leaves_the_node_to_the_next():
    def picky(site, x):
        raise qlab.Declined("not today")

    with qlab.register(qlab.Kernel("relu", picky)):
        assert relu_of_one() == 1


def test_a_plugin_that_fails_to_import_is_reported_and_skipped(install):
    install("broken", "import nothing_of_this_name")
    with pytest.warns(UserWarning, match="'broken' is skipped.*nothing_of_this_name"):
        registry = qlab.Registry()
    assert "relu" in registry.ops
    assert registry.plugins[0].summary.startswith("skipped")


def test_faulty_hooks_are_named():
    class Misspelt:
        @qlab.hookimpl
        def qlab_kernel(self):
            return []

    class WrongRecord:
        @qlab.hookimpl
        def qlab_ops(self):
            return ["relu"]

    class Silent:
        @qlab.hookimpl
        def qlab_passes(self):
            pass

    for plugin, message in (
        (Silent, "qlab_passes of the plugin 'Silent' gave None"),
        (Misspelt, "Did you mean 'qlab_kernels'.*'Misspelt'"),
        (WrongRecord, "'WrongRecord' must give OpDef records"),
        (object(), "has no hook"),
    ):
        with pytest.raises(qlab.Error, match=message):
            qlab.register(plugin)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: x.astype(np.float64), r"gave float64 \(1,\) where float32 \(1,\) is due"),
        (lambda x: x[5], "raised IndexError"),
    ],
)
def test_a_faulty_kernel_is_named(run, message):
    def sloppy(site, x):
        return qlab.Plan(run)

    with qlab.register(qlab.Kernel("relu", sloppy)), pytest.raises(qlab.Error) as caught:
        relu_of_one()
    caught.match(f"relu_0.*sloppy {message}")
