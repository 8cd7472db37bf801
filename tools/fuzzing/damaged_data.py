"""Ways to damage a file of samples, each so that its reader still takes it up."""

import io
import random
import re
import struct
import zipfile
import zlib

from fuzzing.values import LONGS, other_bytes, other_list, other_number

_WORDS = (
    *(b"", b" ", b",", b";", b"\t", b'"', b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b"# "),
    *(b"nan", b"inf", b"-1", b"1e999", b"1e39", b"0.5", b"9" * 400, b"1" * 50_000, b" " * 50_000),
)
_TYPES = b"<f2 >f4 <f8 <c8 |b1 |u1 |i1 >i2 <u8 <i8 |O <U1 |S4 |V4 |V0 <M8 <m8 <f16".split()


def damaged_text(content: bytes, rng: random.Random) -> bytes:
    """Change a word, a separator or a line of a text or a table, or its encoding."""
    if (luck := rng.random()) < 0.1:
        return content.decode(errors="replace").encode(
            rng.choice(("utf-16", "utf-16-be", "utf-32"))
        )
    if luck < 0.3:
        return b"\n".join(other_list(content.split(b"\n"), rng))
    parts = re.split(rb"([\s,;])", content)
    parts[rng.randrange(len(parts))] = rng.choice(_WORDS)
    return b"".join(parts)


def damaged_npy(content: bytes, rng: random.Random) -> bytes:
    """Change the type or the shape in an array's header, which is a line of Python."""
    end = 10 + int.from_bytes(content[8:10], "little")
    header = content[10:end]
    if rng.random() < 0.4:
        header = re.sub(rb"(?<='descr': ')[^']*", rng.choice(_TYPES), header)
    else:
        shape = [int(size) for size in re.findall(rb"\d+", header.partition(b"shape")[2])] or [1]
        place = rng.randrange(len(shape))
        shape[place] = other_number(shape[place], rng, LONGS)
        shape = rng.choice((shape, shape, other_list(shape, rng), [*shape, 0], [0, *shape[1:]]))
        header = re.sub(rb"\(.*\)", str(tuple(shape)).encode(), header)
    padding = bytes(rng.choice((0, 4 * len(content))))  # for a wider type
    return content[:8] + struct.pack("<H", len(header)) + header + content[end:] + padding


def damaged_npz(content: bytes, rng: random.Random) -> bytes:
    """Damage an array within the archive, whose checksums stay right."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = rng.choice(list(members))
    except Exception:  # an earlier fault is in the way
        return content
    members[name] = rng.choice((damaged_npy, other_bytes))(members[name], rng)
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def damaged_header(content: bytes, rng: random.Random) -> bytes:
    """Change a number near the start of a sound or an image, where its sizes and types are."""
    width, order = rng.choice((1, 2, 2, 4)), rng.choice(("little", "little", "big"))
    place = rng.randrange(rng.choice((44, 160)) // width) * width
    number = other_number(int.from_bytes(content[place : place + width], order), rng)
    return content[:place] + (number % 256**width).to_bytes(width, order) + content[place + width :]


def damaged_png(content: bytes, rng: random.Random) -> bytes:
    """Damage a PNG file, and then put right the checksum behind each chunk."""
    changed, position = bytearray(damaged_header(content, rng)), 8
    while (end := position + 8 + int.from_bytes(changed[position:][:4])) + 4 <= len(changed):
        changed[end : end + 4] = zlib.crc32(changed[position + 4 : end]).to_bytes(4)
        position = end + 4
    return bytes(changed)
