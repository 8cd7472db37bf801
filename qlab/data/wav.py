"""Sound in WAV files, cut to the length of an input.

Python's `wave` module reads no floats, so the chunks are taken apart here:

    "RIFF" size "WAVE", then chunks of: name, size, content, and a byte to make the size even
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qlab.data.fitting import as_codes, check_sample_size
from qlab.graph import Tensor
from qlab.quant import is_integer
from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import read_file
from qlab.support.text import counted

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_WIDTHS = {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}  # in bytes
_UNKNOWN_SIZES = (0, 0x7FFF_FFFF, 0xFFFF_FFFF)  # as programs that write to a pipe leave them
_MOST_CHANNELS = 8  # an input with two longer axes takes a spectrogram


@dataclass(frozen=True)
class _Sound:
    """`content` has `width` bytes for each channel at each moment."""

    encoding: int
    channels: int
    rate: int
    width: int
    content: memoryview

    def amplitudes(self) -> Array:
        """Give values from -1 to 1, with the axes (time, channel)."""
        if self.encoding == _FLOAT:
            values = np.frombuffer(self.content, f"<f{self.width}").astype(np.float64)
        elif self.width == 1:  # only this width has no sign
            values = np.frombuffer(self.content, np.uint8) / 128 - 1
        else:  # as the upper bytes of an int32, all widths have one scale
            words = np.zeros((len(self.content) // self.width, 4), np.uint8)
            words[:, -self.width :] = np.frombuffer(self.content, np.uint8).reshape(-1, self.width)
            values = words.view("<i4") / 2**31
        return values.reshape(-1, self.channels)


def _is_wav(file: Path, start: bytes) -> bool:
    return start[:4] == b"RIFF" and start[8:12] == b"WAVE" and len(start) > 12


def read_wav(file: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    """Give a recording as samples of the input's length. Silence fills up the last one."""
    tensor, sound = request.tensor, _parse(file)
    length, channels, channels_first = _layout(tensor, sound.channels, file)
    check_sample_size(tensor)
    values = sound.amplitudes()
    if channels != sound.channels:
        warn(f"has {sound.channels} channels, and the input one. They are averaged.")
        values = values.mean(axis=1, keepdims=True)
    length = length or len(values)
    if missing := -len(values) % length:
        warn(f"is no multiple of the input's {length:,} values long. Silence is added at its end.")
        values = np.pad(values, ((0, missing), (0, 0)))
    clips = _typed(values, sound, request, file, warn).reshape(-1, length, channels)
    clips = clips.swapaxes(1, 2) if channels_first else clips
    sizes = [size or 1 for size in tensor.shape or (1,)]
    if math.prod(sizes) != length * channels:
        sizes[_time_axis(tensor)] = length
    samples = clips.reshape(len(clips), *sizes)
    if len(sizes) > 1 and sizes[0] == 1:
        yield samples[:, 0]
    else:
        yield samples[0] if len(samples) == 1 else samples


def _describe(file: Path, request: DataRequest) -> str:
    return f"Sound is taken at its own rate of {_parse(file).rate:,} Hz."


def _parse(file: Path) -> _Sound:
    content, chunks, position = memoryview(read_file(file)), {}, 12
    while position + 8 <= len(content) and b"data" not in chunks:
        name, size = struct.unpack_from("<4sI", content, position)
        position += 8
        if not any(name):  # an unfinished copy may go on with gigabytes of zeros
            break
        if name == b"data" and size in _UNKNOWN_SIZES:
            size = len(content) - position
        if position + size > len(content):
            raise Error(f"The sound {file} is cut off. Copy or record it again.")
        chunks[name] = content[position : position + size]
        position += size + size % 2
    header, data = chunks.get(b"fmt ", b""), chunks.get(b"data")
    if len(header) < 16 or not data:
        raise Error(f"The sound {file} is empty or damaged. Copy or record it again.")
    encoding, channels, rate, _, frame_bytes, _ = struct.unpack_from("<HHIIHH", header)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(header[24:26], "little")
    width, rest = divmod(frame_bytes, channels or 1)
    if rest or not channels or width not in _WIDTHS.get(encoding, ()):
        raise Error(f"The sound {file} is compressed or damaged. Save it as PCM or as floats.")
    if len(data) % frame_bytes:
        raise Error(f"The sound {file} is cut off. Copy or record it again.")
    return _Sound(encoding, channels, rate, width, data)


def _time_axis(tensor: Tensor) -> int:
    """Give the longest axis, an open one counting as endless unless it is the batch."""
    shape = tensor.shape or (None,)
    lengths = [size or math.inf for size in shape]
    if len(shape) > 1 and shape[0] is None:
        lengths[0] = 0
    return lengths.index(max(lengths))


def _layout(tensor: Tensor, recorded: int, file: Path) -> tuple[int | None, int, bool]:
    """Give the input's length, its number of channels, and whether those come before the time."""
    shape, time = tensor.shape or (None,), _time_axis(tensor)
    others = {
        axis: size for axis, size in enumerate(shape) if axis != time and size not in (1, None)
    }
    channels = math.prod(size or 1 for size in others.values())
    start = f"{file} is a sound with {counted(recorded, 'channel')}"
    if len(others) > 1 or (channels > _MOST_CHANNELS and channels != recorded):
        raise Error(
            f"{start}, but the input {tensor.name!r} is {tensor.describe()}. If it takes a "
            "spectrogram, compute that as in training, and save it with numpy.save."
        )
    if channels not in (1, recorded):
        raise Error(f"{start}, but the input {tensor.name!r}, {tensor.describe()}, has {channels}.")
    return shape[time], channels, any(axis < time for axis in others)


def _typed(values: Array, sound: _Sound, request: DataRequest, file: Path, warn: Warn) -> Array:
    """Give real values from -1 to 1, or PCM integers for an input that takes those."""
    tensor = request.tensor
    if not is_integer(tensor.dtype) or (tensor.is_quantized and request.values != "codes"):
        return values.astype(np.float32)
    dtype = np.dtype(tensor.dtype)
    # An int32 input holds the file's own integers. A narrower one holds as many bits as it can.
    half = 2 ** (8 * (dtype.itemsize if dtype.itemsize < 4 else min(sound.width, 4)) - 1)
    codes = np.clip(np.rint(values * half), -half, half - 1)
    if not np.array_equal(codes, values * half):
        warn(f"has finer or louder values than {tensor.type_name} holds. They are rounded to it.")
    return as_codes(codes + half * (dtype.kind == "u"), tensor, file)


READER = DataReader("WAV", _is_wav, read_wav, _describe)
