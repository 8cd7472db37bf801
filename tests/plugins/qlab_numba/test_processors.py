"""The code for every kind of processor, whichever one runs these tests."""

import re
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.quant import RESCALES
from qlab_numba.processors import PROCESSORS, choose_processor
from support.draws import Draw
from support.random_layers import OPS, layer, random_layer, rounding_by

machine_code = pytest.importorskip("qlab_numba.compiler.machine_code")
binding = pytest.importorskip("qlab_numba.compiler.binding")

KINDS = {kind.name: kind for kind in PROCESSORS}


@pytest.fixture
def compile_for(monkeypatch):
    pytest.importorskip("qlab_numba.compiled")  # the code that all kinds share is this machine's

    def switch(kind):
        monkeypatch.setattr(machine_code, "choose_processor", lambda _: kind)
        machine_code.processor.cache_clear()

    yield switch
    machine_code.processor.cache_clear()


@pytest.mark.parametrize("name", ["avx512-vnni", "avx-vnni", "arm-dot"])
def test_the_layout_for_each_dot_product_is_exact_in_portable_code(name, compile_for, check):
    compile_for(replace(KINDS[name], features=machine_code.processor().features, emulated=True))
    for seed, op in enumerate(2 * OPS):
        graph, feed = random_layer(Draw(seed), op)
        check(graph, feed, rounding_by(RESCALES["float32"]))
    # Two of these products overflow an int16, at which a lesser instruction would saturate.
    for code, weight in ((127, 127), (127, -128), (-128, -128)):
        x, weights = np.full((3, 70), code, np.int8), np.full((20, 70), weight, np.int8)
        params = QuantParams(1.0, -5), QuantParams(1.0), QuantParams(1e4)
        graph = layer("fully_connected", x, weights, None, params)
        check(graph, {"x": x}, rounding_by(RESCALES["float32"]))


@pytest.mark.parametrize(
    ("name", "triple", "instruction"),
    [
        ("avx512-vnni", "x86_64-linux-gnu", r"vpdpbusd\s+%zmm"),
        ("avx-vnni", "x86_64-linux-gnu", r"\{vex\}\s+vpdpbusd\s+%ymm"),
        ("avx2", "x86_64-linux-gnu", r"vpmaddwd\s+%ymm"),
        ("arm-dot", "aarch64-linux-gnu", r"sdot\s+v\d+\.4s"),
    ],
)
def test_the_inner_loop_is_all_dot_products_with_its_sums_in_registers(
    name, triple, instruction, compile_for, monkeypatch
):
    compile_for(KINDS[name])
    machine, loops = machine_code.target_machine(KINDS[name], triple), []

    def keep_assembly(name, write_ir):
        assembly = machine.emit_assembly(machine_code.optimized(write_ir(), machine))
        loops.extend(re.findall(r"^(\.LBB\w+):(?:.*\n)((?:\t.*\n)*?)\t\S+\t\1$", assembly, re.M))
        return 0

    monkeypatch.setattr(binding, "_addresses", {})
    monkeypatch.setattr(machine_code, "load", keep_assembly)
    x, weights = np.ones((40, 64), np.int8), np.ones((64, 64), np.int8)
    graph = layer("fully_connected", x, weights, None, [QuantParams(0.01)] * 3)
    qlab.prepare(graph, backend="numba")

    (inner,) = (body for _, body in loops if re.search(instruction, body))
    sizes = {tile.pixels * tile.vectors for tile in KINDS[name].tiles}
    assert len(re.findall(instruction, inner)) in sizes
    assert not re.search(r"%[xyz]mm\d+, -?\d*\(|\bst[rp]\s+q", inner), "a sum is stored"


def test_the_fastest_kind_is_chosen_unless_another_is_named(monkeypatch):
    zen3 = ["sse2", "avx", "avx2", "bmi2", "fma"]
    monkeypatch.delenv("QLAB_PROCESSOR", raising=False)
    assert choose_processor(zen3).name == "avx2"
    assert choose_processor([*zen3, "avxvnni"]).name == "avx-vnni"
    assert choose_processor(["neon"]).name == "any"
    assert choose_processor(["neon", "dotprod"]).name == "arm-dot"
    monkeypatch.setenv("QLAB_PROCESSOR", "any")
    assert choose_processor(zen3).name == "any"
    monkeypatch.setenv("QLAB_PROCESSOR", "avx512")
    with pytest.raises(qlab.Error, match="'avx512', but this machine runs only avx2, any"):
        choose_processor(zen3)
