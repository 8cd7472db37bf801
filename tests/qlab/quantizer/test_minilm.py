"""A real sentence encoder, judged in ONNX Runtime on sentences that it was not calibrated on."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import assert_identical

pytest.importorskip("onnx")
pytest.importorskip("tokenizers")
pytest.importorskip("huggingface_hub")
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from support.onnx_files import saved

pytestmark = [pytest.mark.large, pytest.mark.filterwarnings("error::qlab.QualityWarning")]

CALIBRATION = """The ferry leaves the harbour at seven, unless the fog is too thick.
She painted the kitchen yellow and regretted it by Tuesday.
How many eggs does the recipe call for?
Interest rates rose for the third time this year, and the markets fell.
A fox crossed the frozen lake shortly before dawn.
Please send me the signed contract by the end of the week.
The orchestra tuned up while the audience looked for their seats.
Bees find their way home by the angle of the sun.
I have never seen such a dull film.
The bridge was built in 1932 and carries eight lanes of traffic.
He scored twice in the second half, but his team still lost.
Restart the router if the light keeps blinking.
Most of the island's drinking water comes from rain.
The doctor told him to rest his knee for a month.
Why do leaves turn red in autumn?
Our train was late, so we missed the last bus to the village."""
OTHERS = """Volcanic ash grounded flights across northern Europe.
Can you recommend a quiet hotel near the old town?
My grandmother kept her letters in a biscuit tin.
The compiler reports an error on line 40.
Two thirds of the voters stayed at home.
Wonderful!
The museum bought the portrait from a private collector for an undisclosed sum last spring.
Stir the sauce until it thickens, then add the cheese.
Whales sing to each other over hundreds of miles.
The children built a dam out of stones and mud."""


def fetched(name):
    try:
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
    except OSError as problem:
        pytest.skip(f"MiniLM cannot be fetched: {problem}")


def tokens(text):
    tokenizer = Tokenizer.from_file(str(fetched("tokenizer.json")))
    tokenizer.padding = None
    rows = [list(each.ids) for each in map(tokenizer.compile().encode, text.splitlines())]
    ids = np.int64([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def embeddings(file):
    data = tokens(OTHERS)
    states = oracle.outputs(file, [list(data.values())], "onnx")[0][0]
    sums = (states * data["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@cache
def float_model():
    return qlab.load(fetched("onnx/model.onnx"))


@pytest.mark.parametrize("activations", ["int8", "dynamic"])
def test_the_embeddings_stay_in_a_quarter_of_the_size(activations):
    file = saved(qlab.quantize(float_model(), tokens(CALIBRATION), activations=activations))
    exact = embeddings(fetched("onnx/model.onnx").read_bytes())
    assert (exact * embeddings(file)).sum(axis=1).mean() >= 0.995
    assert len(file) <= 24e6
    body = onnx.load_model_from_string(file).graph
    assert [node.op_type for node in body.node].count("MatMulInteger") == 36
    floats = (each for each in body.initializer if each.data_type == onnx.TensorProto.FLOAT)
    assert all(len(each.dims) < 2 for each in floats)


@pytest.mark.parametrize("file", ["onnx/model.onnx", "onnx/model_quantized.onnx"])
def test_every_back_end_gives_the_same_bits(file):
    graph, data = qlab.load(fetched(file)), tokens(OTHERS)
    expected = qlab.run(graph, data, backend="numpy").outputs[0]
    runner = qlab.prepare(graph, backend="numba")
    for _ in range(2):  # the second call knows the shapes, and so joins the nodes
        assert_identical(runner(data).outputs[0], expected)
