"""Variables, in which a streaming model keeps what it has heard so far."""

import numpy as np

from qlab import Array, Attr, Error, Graph, Input, Kernel, OpDef, Operand, Plan, Site, prepare
from qlab_ops.shared.signatures import always, type_from_attr, type_name


def prepare_handle(site: Site) -> Plan:
    """Give the key under which the runner's state holds the variable."""
    key = f"variable {site.attrs['container']}/{site.attrs['shared_name']}"
    return Plan(lambda: np.array(key, object))


def prepare_assign(site: Site, handle: Operand, value: Operand) -> Plan:
    """Store a value."""

    def run(handle: Array, value: Array) -> tuple[()]:
        site.state[handle.item()] = value.copy()
        return ()

    return Plan(run)


def prepare_read(site: Site, handle: Operand) -> Plan:
    """Give the value that was stored last."""

    def run(handle: Array) -> Array:
        if handle.item() not in site.state:
            raise Error(f"It reads the {handle.item()} before anything is assigned to it.")
        return np.asarray(site.state[handle.item()])

    return Plan(run)


def prepare_call_once(site: Site) -> Plan:
    """Run the graph that gives the variables their first values, unless that is done."""
    if not isinstance(graph := site.attrs["graph"], Graph):
        raise Error(f"Its attribute graph must be a qlab.Graph, not {graph!r}.")
    runner, done = prepare(graph), f"called by {site.node.name}"

    def run() -> tuple[()]:
        if done not in site.state:
            runner.reset()
            runner()
            site.state.update(runner.state, **{done: True})
        return ()

    return Plan(run)


_HANDLE = Input("handle")

OPS = (
    OpDef(
        "var_handle",
        "Names a variable.",
        (),
        attrs={"shared_name": Attr("", convert=str), "container": Attr("", convert=str)},
        types=always("object"),
        shapes=lambda node: (),
    ),
    OpDef(
        "assign_variable",
        "Stores a value in a variable.",
        (_HANDLE, Input("value")),
        outputs=0,
        types=lambda *_: [],
        shapes=lambda *_: [],
        rounds=False,
        stateful=True,
    ),
    OpDef(
        "read_variable",
        "Gives a variable's value.",
        (_HANDLE,),
        attrs={"to": Attr("float32", convert=type_name)},
        types=type_from_attr,
        shapes=None,
        rounds=False,
        stateful=True,
    ),
    OpDef(
        "call_once",
        "Runs another graph on the first call, and again after a reset.",
        (),
        outputs=0,
        attrs={"graph": Attr()},
        types=lambda *_: [],
        shapes=lambda *_: [],
        stateful=True,
    ),
)
KERNELS = (
    Kernel("var_handle", prepare_handle),
    Kernel("assign_variable", prepare_assign),
    Kernel("read_variable", prepare_read),
    Kernel("call_once", prepare_call_once),
)
