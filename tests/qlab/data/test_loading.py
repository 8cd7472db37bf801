"""Data as people have it gives the right numbers, or a message that names the cause."""

import pickle
import warnings

import numpy as np
import pytest
from PIL import Image

import qlab
from qlab import QuantParams
from support.commands import qlab_command

NUMBERS = [[1.5, -2, 0.25], [4, 5e-3, 6]]
PLAIN = "1.5,-2,0.25\n4,5e-3,6\n"
PIXELS = QuantParams(1 / 255, -128)


def model(shape=(1, 3), dtype="float32", quant=None):
    b = qlab.Builder()
    return b.build(b.op("identity", b.input("x", dtype, shape, quant)))


@pytest.fixture
def load(tmp_path):
    def load(content, graph=None, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return qlab.load_data(tmp_path / name, graph or model(), **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        *(PLAIN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n,,\n")),
        *(PLAIN.replace(",", delimiter) for delimiter in ("\t", ";", "   ", " , ")),
        *(PLAIN.replace(",", delimiter).replace(".", ",") for delimiter in ";\t "),
        '"1,5","-2","0,25"\n4,"0,005",6',
        "a,b,c\n" + PLAIN,
        "Run 3, 2024\n\n# made by hand\nx0,x1,x2\n" + PLAIN,
        "sep=;\nMeßwerte;;\n1,5;-2;0,25\n4;0,005;6".encode("cp1252"),
        ",0,1,2\n0,1.5,-2,0.25\n1,4,5e-3,6",
        PLAIN.replace("-2", "\N{MINUS SIGN}2"),
        PLAIN.replace(",", "\n"),
        PLAIN.replace("\n", ",", 1),
    ],
)
def test_a_table_gives_the_same_numbers_in_every_form(content, load):
    assert load(content).tolist() == NUMBERS


def test_the_model_settles_what_a_lone_comma_means(load):
    assert load("1,5\n2,5", model((1, 1))).tolist() == [[1.5], [2.5]]
    assert load("1,5\n2,5", model((1, 2))).tolist() == [[1, 5], [2, 5]]


def test_the_decimal_mark_may_show_late(load):
    assert load("1;2;3\n" * 300 + "1,5;2;3")[-1].tolist() == [1.5, 2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "It is empty"),
        ("1,5\n2,5\n3,5", "line 1, the comma of '1,5' may part two numbers"),
        ("1,234\t5\t6", "'1,234' may mark decimals or thousands"),
        ("1,2,3\n4,,6", "line 2, column 2, the cell is empty"),
        ("1,2,x\n4,5,6", "line 1, column 3, 'x' is no number"),
        ("1,n/a,n/a\n4,5,6", "line 1, column 2, 'n/a' is no number"),
        ("1,2,3\n#DIV/0!,5,6", "line 2, column 1, '#DIV/0!' is no number"),
        ("1,2,3\n4,5", "Line 2 has 2 numbers, but line 1 has 3"),
        ("1.5;2;3\n4,5;5;6", "line 2, column 1, '4,5' is no number"),
        ("1,2,3,cat\n4,5,6,dog", "column 4, 'dog' is no number"),
        ("1,2,3,0\n4,5,6,1\n7,8,9,1", "a label or an index"),
        ("0,1,2\n0.5,1,2", "may number the columns or be a sample"),
        (pickle.dumps(NUMBERS), "is a pickle"),
        (b"RIFF\0\0\0\0WAVE", "damaged or no text: it has a NUL"),
        (b"PK\x05\x06" + bytes(18), "ZIP archive with no NumPy array"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(content, message, load):
    with pytest.raises(qlab.Error, match=message):
        load(content)


def test_codes_and_real_values_are_never_confused(load):
    graph, floats = model((1, 4), "int8", PIXELS), np.float32([0, 0.6, 1, 0.2]).tobytes()
    for content, name in (("-128,25,127,-77", "a.txt"), (floats, "a.bin")):
        with pytest.raises(qlab.Error, match="values='real' or 'codes'"):
            load(content, graph, name)
    for x in (
        load("-128,25,127,-77", graph, values="codes"),
        load("0,0.6,1,0.2", graph),
        load(floats, graph, "a.bin", values="real"),
        load(np.int8([-128, 25, 127, -77]).tobytes(), graph, "a.bin"),
    ):
        assert qlab.run(graph, x).outputs[0].tolist() == [[-128, 25, 127, -77]]
    with pytest.raises(qlab.Error, match="5 int8 values, but a sample of 'x' has 4"):
        load(bytes(5), graph, "a.bin")


@pytest.mark.parametrize(
    ("graph", "options", "expected"),
    [
        (model((1, 1, 1, 3), "uint8", QuantParams(1)), {}, [[[[255, 51, 0]]]]),
        (model((1, 1, 1, 3), "int8", PIXELS), {}, [[[[127, -77, -128]]]]),
        (model((1, 1, 1, 3)), {}, [[[[1, 0.2, 0]]]]),
        (model((None, 3, 1, 2)), {"pixels": "-1..1"}, [[[[1, 1]], [[-0.6, -0.6]], [[-1, -1]]]]),
        (model((1, 1, 2)), {"pixels": "0..255"}, [[[106, 106]]]),  # 0.299 * 255 + 0.587 * 51
    ],
)
def test_an_image_fits_the_input(graph, options, expected, tmp_path):
    Image.new("RGB", (9, 5), (255, 51, 0)).save(tmp_path / "a.png")
    x = qlab.load_data(tmp_path / "a.png", graph, **options)
    np.testing.assert_allclose(qlab.run(graph, x).outputs[0], expected, atol=1e-6)


def test_cropping_sixteen_bits_and_a_turned_photo(tmp_path):
    graph, file = model((1, 1, 1, 1), "uint8", QuantParams(1)), tmp_path / "a.png"
    Image.fromarray(np.uint16([[0, 0, 0, 25700, 0, 0, 0]]).repeat(9, 1).repeat(3, 0)).save(file)
    assert qlab.load_data(file, graph, resize="crop").item() == 100
    assert qlab.load_data(file, graph).item() < 30
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(np.uint8([[1, 2]])).save(file, exif=exif)
    assert qlab.load_data(file, model((1, 1, 2, 1), "uint8", QuantParams(1))).ravel().tolist() == [
        2,
        1,
    ]
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(qlab.Error, match="Cannot read the image"):
        qlab.load_data(file, graph)


def test_a_folder_of_images_on_the_command_line(tmp_path):
    x, y = qlab.examples.samples()
    (folder := tmp_path / "images").mkdir()
    for index in range(12):
        Image.fromarray(np.uint8(np.rint(x[index, ..., 0] * 255))).save(folder / f"{index}.png")
    (folder / "._0.png").write_bytes(b"a Mac's notes")
    outcome = qlab_command("run", "digits-int8", "-i", folder, "-o", tmp_path / "y.npz")
    assert (
        "stretched to fit [1, 8, 8, 1], and their pixels spread over the int8 codes" in outcome.err
    )
    assert next(iter(np.load(tmp_path / "y.npz").values())).argmax(1).tolist() == y[:12].tolist()
    assert (
        "would replace"
        in qlab_command("run", "digits-int8", "-i", folder, "-o", folder / "3.png").err
    )


def test_a_large_array_is_mapped_and_several_inputs_go_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("qlab.data.arrays._LARGEST_READ_AT_ONCE", 0)
    np.save(tmp_path / "a.npy", NUMBERS)
    assert isinstance(qlab.load_data(tmp_path / "a.npy", model()), np.memmap)
    b = qlab.Builder()
    graph = b.build(b.op("sub", b.input("a", "float32", (1,)), b.input("b", "float32", (1,))))
    np.savez(tmp_path / "a.npz", b=[1.0], a=[3.0])
    assert qlab.run(graph, qlab.load_data(tmp_path / "a.npz", graph)).outputs[0] == 2


@pytest.mark.parametrize(
    ("params", "span", "fix"),
    [
        (PIXELS, (0, 255), "pass x / 255."),
        (QuantParams(1 / 128), (0, 255), "pass x / 127.5 -1."),
        (QuantParams(1, -128), (0, 1), "pass x * 255."),
        (PIXELS, (-40, 40), "as in training"),
        (PIXELS, (-0.1, 1.2), None),
    ],
)
def test_data_on_another_scale_gets_the_likely_fix(params, span, fix):
    with warnings.catch_warnings(record=True, action="always") as caught:
        qlab.run(model((1, 32), "int8", params), np.linspace(*span, 32))
    found = [(fix in str(each.message), each.filename) for each in caught]
    assert found == [(True, __file__)] * bool(fix)


class TensorWithGradient:
    """Behaves as one of PyTorch's does."""

    def __array__(self, *_, **__):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")

    def detach(self):
        return self

    def cpu(self):
        return np.float32(NUMBERS)


def test_lists_and_tensors_work_as_arrays():
    for x in (NUMBERS, TensorWithGradient()):
        assert np.allclose(qlab.run(model(), x).outputs[0], NUMBERS)
    assert qlab.profile(model(), [TensorWithGradient()] * 2).samples == 4
    with pytest.raises(qlab.Error, match="qlab.load_data"):
        qlab.profile(model(), "data.csv")
