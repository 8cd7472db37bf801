"""Small files that claim to be huge, or whose damage a library only warns of."""

import struct
import wave

import numpy as np
import pytest
from PIL import Image

import qlab


def taking(dtype, *shape):
    b = qlab.Builder()
    return b.build(b.op("neg", b.input("x", dtype, shape)))


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("<f4", (2**40, 0), "empty array .* above the limit"),
        ("|V0", (4, 3), "are no numbers"),
        ("<f4", (2**40, 3), "cut off or damaged"),
        ("<f4", (2**63, 3), "cut off or damaged"),
    ],
)
def test_an_array_whose_header_has_no_bytes_behind_it(tmp_path, dtype, shape, message):
    with (file := tmp_path / "x.npy").open("wb") as stream:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(qlab.Error, match=message):
        qlab.load_data(file, taking("float32", None, None))


def test_an_archive_counts_as_it_is_unpacked(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", np.zeros((1000, 3), "f"))
    with qlab.set_limits(file_bytes=12_000), pytest.raises(qlab.Error, match="unpacked size"):
        qlab.load_data(tmp_path / "x.npz", taking("float32", 1, 3))


@pytest.mark.parametrize("name", ["x.csv", "x.bin", "x.wav", "x.png", "x.npy"])
def test_any_file_of_samples_is_held_to_the_limit(tmp_path, name):
    start = b"RIFF....WAVE" if name == "x.wav" else b"1" * 12
    (tmp_path / name).write_bytes(start + b"1" * 88)
    with qlab.set_limits(file_bytes=99), pytest.raises(qlab.Error, match="is 100, above the limit"):
        qlab.load_data(tmp_path / name, taking("float32", 1, 4))


@pytest.mark.parametrize(("name", "write"), [("x.csv", np.savetxt), ("x.npy", np.save)])
def test_a_number_that_would_become_infinite_in_the_input(tmp_path, name, write):
    write(file := tmp_path / name, [[1, np.inf, -65519]])  # which rounds to the lowest float16
    assert qlab.load_data(file, taking("float16", 1, 3)).tolist() == [[1, np.inf, -65519]]
    write(file, [[1, np.inf, -65520]])
    with pytest.raises(qlab.Error, match=f"{name} holds -65520.0, too large for float16"):
        qlab.load_data(file, taking("float16", 1, 3))


def test_the_pixels_of_all_pages_count(tmp_path):
    first, *others = (Image.new("L", (100, 100), level) for level in range(3))
    first.save(tmp_path / "x.gif", save_all=True, append_images=others)
    with qlab.set_limits(file_bytes=29_999), pytest.raises(qlab.Error, match="pages is 30,000"):
        qlab.load_data(tmp_path / "x.gif", taking("float32", 1, 8, 8, 1))


def test_a_page_that_claims_too_many_pixels(tmp_path):
    Image.new("L", (4, 4)).save(file := tmp_path / "x.bmp")
    content = bytearray(file.read_bytes())
    struct.pack_into("<II", content, 18, 10_000, 9_000)
    file.write_bytes(content)
    with pytest.raises(qlab.Error, match="more than 89,478,485 pixels"):
        qlab.load_data(file, taking("float32", 1, 8, 8, 1))


def test_damage_that_pillow_reads_past_is_a_warning_that_names_the_file(tmp_path):
    Image.new("L", (4, 4)).save(file := tmp_path / "x.tiff")
    one_width, two_widths = struct.pack("<HHI", 256, 4, 1), struct.pack("<HHI", 256, 3, 2)
    file.write_bytes(file.read_bytes().replace(one_width, two_widths))
    with pytest.warns(qlab.DataWarning, match="x.tiff may be damaged. Pillow says: .*tag 256"):
        qlab.load_data(file, taking("float32", 1, 8, 8, 1))


def test_a_page_counts_as_a_tensor(tmp_path):
    Image.new("L", (100, 100)).save(file := tmp_path / "x.png")
    with qlab.set_limits(tensor_bytes=39_999), pytest.raises(qlab.Error, match="RGBA is 40,000"):
        qlab.load_data(file, taking("float32", 1, 8, 8, 1))


@pytest.mark.parametrize(("name", "shape"), [("x.png", (1, 10**6, 10**6)), ("x.wav", (1, 10**12))])
def test_a_small_file_is_not_stretched_to_a_huge_input(tmp_path, name, shape):
    Image.new("L", (4, 4)).save(tmp_path / "x.png")
    with wave.open(str(tmp_path / "x.wav"), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(8))
    with pytest.raises(qlab.Error, match="input 'x' is 4,000,000,000,000, above the limit"):
        qlab.load_data(tmp_path / name, taking("float32", *shape))


def test_a_sound_is_not_searched_for_behind_zeros(tmp_path):
    header = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, 16_000, 32_000, 2, 16)
    data = struct.pack("<4sIh", b"data", 2, 1)
    (file := tmp_path / "x.wav").write_bytes(b"RIFF....WAVE" + header + bytes(80) + data)
    with pytest.raises(qlab.Error, match="empty or damaged"):
        qlab.load_data(file, taking("float32", 1, 1))


@pytest.mark.parametrize("title", ["", "Run 3 " * 1000], ids=["at the start", "further on"])
def test_a_table_with_zeros_for_its_first_rows_is_not_left_out_or_cut(tmp_path, title):
    (tmp_path / "sound.csv").write_text("1,2,3\n")
    (tmp_path / "damaged.csv").write_text(title + "a,b,c" + "\0" * 50 + "\n7,8,9\n")
    with pytest.raises(qlab.Error, match="damaged.csv: .* NUL character"):
        qlab.load_data(tmp_path, taking("float32", 1, 3))
