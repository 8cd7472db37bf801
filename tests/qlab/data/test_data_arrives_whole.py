"""No sample, row, page, channel or bit of depth is dropped or reinterpreted without a word."""

import json
import shutil
import struct
import tracemalloc
import wave
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import qlab
from qlab import DataWarning, QuantParams
from support.commands import qlab_command

pytestmark = pytest.mark.filterwarnings("error::qlab.DataWarning")
X, Y = (each[:6] for each in qlab.examples.samples())


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(*shape, dtype="float32", quant=None):
    b = qlab.Builder()
    return b.build(b.op("identity", b.input("x", dtype, shape, quant)))


def table(text, *shape, **options):
    Path("t.csv").write_text(text, "utf-8")
    return qlab.load_data("t.csv", model(*shape), **options).tolist()


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def greys(folder, levels, side=1):
    Path(folder).mkdir(parents=True)
    for index, level in enumerate(levels):
        Image.new("L", (side, side), level).save(f"{folder}/{index}.png")


@pytest.mark.parametrize(
    ("text", "shape", "options", "expected"),
    [
        ("0,1,2\n0.5,1.0,2.0", (1, 3), {}, [[0.5, 1, 2]]),
        ("0,1,2\n3,4,5", (1, 3), {}, [[0, 1, 2], [3, 4, 5]]),
        ("0\n7\n8", (1, 2), {}, [[7, 8]]),
        ("0\n0.5", (1, 1), {"header": True}, [[0.5]]),
        ("0\n0.5", (1, 1), {"header": False}, [[0], [0.5]]),
        ("a,2024\n1,2", (1, 2), {"header": True}, [[1, 2]]),
        (",0\n0,0.5\n1,2.5", (1, 1), {}, [[0.5], [2.5]]),
        ('"","a","b"\n"7",1,2\n"3",5,6', (1, 2), {}, [[1, 2], [5, 6]]),
        (",,a,b\n,,1,2", (1, 2), {}, [[1, 2]]),
        ('Title\n""\nx\n1\n2,5', (1, 1), {}, [[1], [2.5]]),
        ("x\n\uff11\uff0e\uff15", (1, 1), {}, [[1.5]]),
        ("1.250;2.500", (1, 2), {}, [[1.25, 2.5]]),
        ("BMI,P1\n1,2", (1, 2), {}, [[1, 2]]),
        ("1;2\n3;4", (1, None), {}, [[1, 2], [3, 4]]),
        pytest.param("0.5 " * 40_000, (1, 40_000), {}, [[0.5] * 40_000], id="a long line"),
    ],
)
def test_tables(text, shape, options, expected):
    assert table(text, *shape, **options) == expected


@pytest.mark.parametrize(
    ("text", "width", "message"),
    [
        ("0,1\n0.5,0.25", 2, "header=True or False"),
        ("n/a,n/a\n1,2", 2, "'n/a' is no number"),
        ("1.5 kg\n2", 1, "'1.5 kg' is no number"),
        ('x\n1\n""\n2', 1, "line 3, column 1, the cell is empty"),
        ('x\n""\n2', 1, "line 2, column 1, the cell is empty"),
        (",2\n3,4", 2, "line 1, column 1, the cell is empty"),
        ("4.000;5", 2, "decimals or thousands"),
        ("5\n1,200", 1, "decimals or thousands"),
        ("1,2\n3,1_0", 2, "'1_0' is no number"),
    ],
)
def test_a_doubtful_table_stops(text, width, message):
    with pytest.raises(qlab.Error, match=message):
        table(text, 1, width)


def test_a_doubtful_first_row_gets_a_word():
    with pytest.warns(DataWarning, match="taken as the header"):
        assert table("0,1,2,3,4,5,6,7\n" + "9," * 8, 1, 8) == [[9] * 8]
    with pytest.warns(DataWarning, match="taken as a sample"):
        assert table("0,1\n1,0", 1, 2) == [[0, 1], [1, 0]]
    with pytest.warns(DataWarning, match="'about 1.5' above its numbers"):
        assert table("about 1.5\n2", 1, 1) == [[2]]


def test_a_table_takes_little_more_memory_than_its_numbers():
    np.savetxt("t.csv", np.full((500, 200), 123), "%d", ",")
    graph = model(1, 200)
    assert peak_bytes(lambda: qlab.load_data("t.csv", graph)) < 4 * 500 * 200 * 8


def test_raw_files_of_another_type():
    graph, x = model(1, 4), np.array([[0.1, 0.2, 0.3, 0.7], [1.1, 2.3, 3.7, 4.9]])
    np.savetxt("text.dat", x)
    assert qlab.load_data("text.dat", graph).tolist() == x.tolist()
    x.tofile("a.bin")
    with pytest.warns(DataWarning, match="read as float64"):
        assert qlab.load_data("a.bin", graph).tolist() == x.tolist()
    x.round().tofile("a.bin")
    with pytest.raises(qlab.Error, match="dtype='float64'"):
        qlab.load_data("a.bin", graph)
    for dtype in ("float64", ">i2"):
        x.round().astype(dtype).tofile("a.bin")
        assert qlab.load_data("a.bin", graph, dtype=dtype).tolist() == x.round().tolist()
    np.int64([1, 2, 3, 4]).tofile("a.bin")
    with pytest.raises(qlab.Error, match="int32 or int64"):
        qlab.load_data("a.bin", model(1, 4, dtype="int32"))


def test_depth_and_pages_are_kept():
    Image.fromarray(np.uint16([[0, 1, 2, 4095]])).save("deep.png")
    x = qlab.load_data("deep.png", model(1, 1, 4, 1), pixels="0..65535")
    np.testing.assert_allclose(x.ravel(), [0, 1, 2, 4095], rtol=1e-6)
    with pytest.warns(DataWarning, match="more than 8 bits"):
        x = qlab.load_data("deep.png", model(1, 1, 4, 1, dtype="uint8", quant=QuantParams(1)))
    assert x.ravel().tolist() == [0, 0, 0, 16]
    first, *others = (Image.new("L", (2, 2), level) for level in (10, 20, 30))
    for name in ("a.tif", "a.gif", "a.png"):
        first.save(name, save_all=True, append_images=others)
        x = qlab.load_data(name, model(1, 1, 1, 1), pixels="0..255")
        assert x.ravel().tolist() == [10, 20, 30]


def test_deep_colours_get_a_word():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    bodies = (header, b"IDAT" + zlib.compress(bytes(7)), b"IEND")
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies)))
    Path("a.ppm").write_bytes(b"P6 1 1 65535\n" + bytes(6))
    for name in ("a.png", "a.ppm"):
        with pytest.warns(DataWarning, match="colours of 16 bits"):
            qlab.load_data(name, model(1, 1, 1, 3))


@pytest.mark.parametrize(("ink", "expected"), [(0, [0, 1]), (255, [1, 0])])
def test_a_drawing_on_a_transparent_canvas_shows(ink, expected):
    Image.fromarray(np.uint8([[[ink] * 3 + [255], [ink] * 3 + [0]]])).save("a.png")
    with pytest.warns(DataWarning, match="partly transparent"):
        assert qlab.load_data("a.png", model(1, 1, 2, 1)).ravel().tolist() == expected
    assert qlab.load_data("a.png", model(1, 1, 2, 4))[0, 0, :, 3].tolist() == [1, 0]


def test_pillow_says_what_is_an_image():
    red = Image.new("RGB", (2, 2), "red")
    red.save("photo", "PNG")
    red.save("photo.bin", "PNG")
    red.convert("P").save("palette.pcx")
    red.convert("CMYK").save("print.tif")
    for name in ("photo", "photo.bin", "palette.pcx", "print.tif"):
        assert qlab.load_data(name, model(1, 1, 1, 3)).ravel().tolist() == [1, 0, 0]


def test_a_flat_input_takes_the_pixels_as_they_are():
    Image.fromarray(np.uint8([[1, 2], [3, 4]])).save("a.png")
    assert qlab.load_data("a.png", model(1, 4), pixels="0..255").tolist() == [[1, 2, 3, 4]]
    with pytest.raises(qlab.Error, match="image of 2 x 2 pixels"):
        qlab.load_data("a.png", model(1, 9))


def record(name, content, width=2, channels=1, rate=16000):
    with wave.open(name, "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(content)


@pytest.mark.parametrize("width", [1, 2, 3, 4, "float"])
def test_sound_of_every_width(width):
    if width == "float":
        record("a.wav", np.float32([-1, 0.5]).tobytes(), 4)
        content = Path("a.wav").read_bytes()
        Path("a.wav").write_bytes(content[:20] + b"\3" + content[21:])
    else:
        low = bytes(width - 1)
        record("a.wav", b"\x00\xc0" if width == 1 else low + b"\x80" + low + b"\x40", width)
    for shape in ((2,), (1, 2), (None, None), (1, None, 1)):
        assert qlab.run(model(*shape), qlab.load_data("a.wav", model(*shape))).outputs[
            0
        ].ravel().tolist() == [-1, 0.5]
    assert qlab.load_data("a.wav", model(1, 2, dtype="int16")).tolist() == [[-32768, 16384]]


def test_the_channels_and_the_length_of_a_sound():
    record("a.wav", np.int16([[2, 4], [6, 8], [10, 12]]).tobytes(), channels=2)
    both = qlab.load_data("a.wav", model(1, 2, 3, dtype="int16"))
    assert both.tolist() == [[[2, 6, 10], [4, 8, 12]]]
    graph = model(2, dtype="int16")
    with pytest.warns(DataWarning, match="averaged"), pytest.warns(DataWarning, match="Silence"):
        assert qlab.run(graph, qlab.load_data("a.wav", graph)).outputs[0].tolist() == [3, 7, 11, 0]
    with pytest.raises(qlab.Error, match="spectrogram"):
        qlab.load_data("a.wav", model(1, 49, 10, 1))
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[:-4])
    with pytest.raises(qlab.Error, match="cut off"):
        qlab.load_data("a.wav", graph)


def test_files_of_a_folder_that_differ_get_a_word():
    for folder in ("sounds", "tables"):
        Path(folder).mkdir()
    for rate, header in ((8000, "a,b"), (16000, "b,a")):
        record(f"sounds/{rate}.wav", bytes(4), rate=rate)
        Path(f"tables/{rate}.csv").write_text(f"{header}\n1,2\n")
    for folder, message in (("sounds", "8,000 Hz.*16,000 Hz"), ("tables", "a, b.*b, a")):
        with pytest.warns(DataWarning, match=message):
            assert qlab.load_data(folder, model(1, 2)).shape == (2, 2)


def test_a_folder_follows_links_and_names_what_it_leaves_out():
    greys("set/cat", [1])
    greys("elsewhere", [2])
    Path("set/dog").symlink_to(Path("elsewhere").resolve())
    Path("set/loop").symlink_to(Path("set").resolve())
    Image.new("L", (1, 1), 3).save("set/photo", "PNG")
    Path("set/labels.csv").write_text("0\n1\n")
    with pytest.warns(DataWarning, match="Left out.*labels.csv"):
        x = qlab.load_data("set", model(1, 1, 1, 1), pixels="0..255")
    assert x.ravel().tolist() == [1, 2, 3]
    Path("set/gone.png").symlink_to("nowhere")
    with pytest.raises(qlab.Error, match="gone.png"):
        qlab.load_data("set", model(1, 1, 1, 1))


def test_a_folder_streams():
    greys("few", range(12), 8)
    greys("many", range(48), 8)
    graph = model(1, 500, 500, 1)

    def peak(folder):
        return peak_bytes(lambda: qlab.profile(graph, qlab.stream_data(folder, graph)))

    assert peak("many") < 1.2 * peak("few")
    assert peak_bytes(lambda: qlab.load_data("many", graph)) < 1.3 * 48 * 500 * 500 * 4


@pytest.mark.parametrize("batch", [1, None])
def test_a_stream_gives_every_sample_each_time(batch):
    greys("set", range(70))
    graph = model(batch, 1, 1, 1)
    stream = qlab.stream_data("set", graph, pixels="0..255")
    assert qlab.run(graph, stream).outputs[0].ravel().tolist() == list(range(70))
    assert qlab.profile(graph, stream).samples == qlab.diff(graph, stream).samples == 70


def difference():
    b = qlab.Builder()
    return b.build(b.op("sub", *(b.input(name, "float32", (1, 1, 1, 1)) for name in "ab")))


def test_folders_for_several_inputs_go_side_by_side():
    for folder, levels in {"a": [10, 20], "b": [1, 2], "one": [5], "three": [1, 2, 3]}.items():
        greys(folder, levels)
    qlab.save(difference(), "m.tflite")
    line = ["run", "m.tflite", "--pixels", "0..255", "-o", "y.npy", "-i", "a", "-i"]
    for folder, expected in (("b", [9, 18]), ("one", [5, 15])):
        assert qlab_command(*line, folder).status == 0
        assert np.load("y.npy").ravel().tolist() == expected
    assert "equally many samples" in qlab_command(*line, "three").err


class Dataset:
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index], int(Y[index])


FORMS = {
    "function": lambda: lambda: ([x[None]] for x in X),
    "lists": lambda: ([x[None]] for x in X),
    "list of lists": lambda: [[x[None]] for x in X],
    "pair": lambda: (X, Y),
    "pairs": lambda: zip(X, Y, strict=True),
    "loader": lambda: [[X[:4], Y[:4]], [X[4:], Y[4:]]],
    "dataset": Dataset,
    "list of samples": lambda: list(X),
    "batches of two samples": lambda: ([X[i], X[i + 1]] for i in (0, 2, 4)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_data_as_frameworks_hand_it_over(form):
    graph = model(1, 8, 8, 1)
    assert np.array_equal(qlab.run(graph, form()).outputs[0], X)
    assert qlab.profile(graph, form()).samples == len(X)


def test_several_inputs_in_a_list():
    a, b = np.full((1, 1, 1, 1), 5.0), np.full((1, 1, 1, 1), 2.0)
    for item in ([a, b], ((a, b), 7), {"a": a, "b": b, "labels": 7}, ("serve", {"a": a, "b": b})):
        assert qlab.run(difference(), iter([item] * 2)).outputs[0].ravel().tolist() == [3, 3]
    assert qlab.run(difference(), [a, b]).outputs[0].item() == 3


def test_a_batch_is_never_taken_for_labels_without_a_word():
    graph, x = model(1, 3), np.ones((2, 3))
    with pytest.raises(qlab.Error, match="takes the shape"):
        qlab.profile(graph, [x, np.ones((2, 4))])
    with pytest.warns(DataWarning, match="both halves fit"):
        assert qlab.profile(graph, iter([(x, x)])).samples == 4


def test_quantize_takes_an_iterator_whole_without_holding_it():
    b = qlab.Builder()
    weights, bias = b.constant(np.ones((2, 20000), "f4")), b.constant(np.zeros(2, "f4"))
    graph = b.build(b.op("fully_connected", b.input("x", "float32", (1, 20000)), weights, bias))

    def work(count):
        data = ([np.full((50, 20000), index + 1, "f4")] for index in range(count))
        quantized = qlab.quantize(graph, data, bias_correction=False)
        assert quantized.tensors[quantized.inputs[0]].quant.scales() == np.float32(count / 255)

    assert peak_bytes(lambda: work(20)) < 1.5 * peak_bytes(lambda: work(4))


def test_options_that_come_as_text_or_none():
    graph = qlab.examples.load("digits-float")
    meant = qlab.quantize(graph, X, per_channel=False)
    given = qlab.quantize(graph, FORMS["lists"](), weight_bits="8", per_channel="false", skip=None)
    assert (given.name, given.tensors) == (meant.name, meant.tensors)


def test_pixels_beside_labels_on_the_command_line():
    pixels = np.uint8(np.rint(X * 255))
    np.savez("set.npz", x_train=pixels[::-1], x_test=pixels, y=Y, classes=["a"])
    line = ["run", "digits-int8", "-i", "set.npz", "-o", "y.npy"]
    assert "--key" in qlab_command(*line).err
    assert qlab_command(*line, "--key", "x_test", "--pixels", "0..1").status == 0
    assert np.load("y.npy").argmax(1).tolist() == Y.tolist()


def test_values_says_what_an_array_holds():
    np.save("x.npy", np.uint8([[0, 100]]))
    for params, values, expected in (
        (QuantParams(2), "real", [0, 50]),
        (QuantParams(2), "codes", [0, 100]),
        (QuantParams(1, -128), None, [-128, -28]),
    ):
        graph = model(1, 2, dtype="int8", quant=params)
        x = qlab.load_data("x.npy", graph, values=values)
        assert qlab.run(graph, x).outputs[0].tolist() == [expected]


def test_results_get_the_format_of_their_suffix_and_never_replace_a_model():
    np.save("x.npy", X)
    line = ["run", "digits-int8", "-i", "x.npy", "-o"]
    assert qlab_command(*line, "y.JSON").status == 0
    (scores,) = json.loads(Path("y.JSON").read_text()).values()
    assert np.argmax(scores, 1).tolist() == Y.tolist()
    assert "End it in .npz" in qlab_command(*line, "y.tflite").err
    assert "holds one array" in qlab_command(*line, "y.npy", "--keep", "all").err
    shutil.copy(qlab.examples.path("digits-float"), "model.npz")
    Path("weights").write_bytes(bytes(8))
    for name in ("model.npz", "weights"):
        assert "would replace" in qlab_command(*line, name).err
