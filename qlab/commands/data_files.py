"""The data that a command is given: which file is for which input, and how it is read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import click

from qlab.data import read_arrays
from qlab.data.folders import files_in
from qlab.data.loading import read_whole
from qlab.data.streams import DataStream, open_stream
from qlab.graph import Graph
from qlab.records.data_readers import DataRequest
from qlab.runtime.inputs import is_stack
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import as_path
from qlab.support.text import join_words


@dataclass(frozen=True)
class DataFiles:
    """The FILE and NAME=FILE arguments of a command, and the options of `load_data`."""

    arguments: Sequence[str]
    options: Mapping[str, Any]

    def __bool__(self) -> bool:
        return bool(self.arguments)

    def paths(self, graph: Graph) -> list[Path]:
        """Give the files that are named, and all those in the folders that are."""
        given = [as_path(_name_and_path(graph, argument)[1]) for argument in self.arguments]
        return [file for path in given for file in (files_in(path) if path.is_dir() else [path])]

    def load(self, graph: Graph) -> dict[str, Array]:
        """Read all of the data now."""
        return {name: read_whole(stream) for name, stream in self._streams(graph).items()}

    def stream(self, graph: Graph) -> Any:
        """Give the data in a form that reads a folder file by file, as often as it is needed."""
        streams = self._streams(graph)
        if graph.language:  # one window at a time, since the logits of all would fill the memory
            return list(streams[graph.inputs[0]])
        # A model that is made for 8 samples at once takes 8 files as one value.
        shapes = [graph.tensors[name].shape or (1,) for name in streams]
        has_fixed_batch = any(len(shape) == 4 and shape[0] not in (1, None) for shape in shapes)
        if has_fixed_batch or not any(stream.path.is_dir() for stream in streams.values()):
            return {name: read_whole(stream) for name, stream in streams.items()}
        return partial(_side_by_side, streams) if len(streams) > 1 else streams[graph.inputs[0]]

    def _streams(self, graph: Graph) -> dict[str, DataStream]:
        options = {**self.options, "language": graph.language}
        streams = {
            name: open_stream(as_path(path), DataRequest(graph.tensors[name], **options))
            for name, path in self._by_input(graph).items()
        }
        for note in dict.fromkeys(note for stream in streams.values() for note in stream.notes()):
            click.echo(f"qlab: {note}", err=True)
        return streams

    def _by_input(self, graph: Graph) -> dict[str, str]:
        """Give each input's path. Files without a name fill the inputs in their order."""
        paths: dict[str, str] = {}
        pairs = [_name_and_path(graph, argument) for argument in self.arguments]
        for name, path in sorted(pairs, key=lambda pair: pair[0] is None):
            open_names = [each for each in graph.inputs if each not in paths]
            if name in paths or not open_names:
                raise Error(
                    f"The model has no input left for {path}. Put the samples in one folder."
                )
            has_names = name is None and len(open_names) > 1 and path.lower().endswith(".npz")
            stored = read_arrays(path) if has_names else {}
            named = [each for each in open_names if each in stored]
            paths |= dict.fromkeys(named or [name or open_names[0]], path)
        if missing := [name for name in graph.inputs if name not in paths]:
            wanted = join_words(f"{name!r} ({graph.tensors[name].describe()})" for name in missing)
            raise Error(f"The model needs data for {wanted}. Give it with --input FILE.npy.")
        return paths


def _name_and_path(graph: Graph, argument: str) -> tuple[str | None, str]:
    for name in graph.inputs:
        if argument.startswith(f"{name}="):
            return name, argument.removeprefix(f"{name}=")
    return None, argument


def _side_by_side(streams: Mapping[str, DataStream]) -> Iterator[dict[str, Array]]:
    """Give one sample of each input at a time. An input with a single sample keeps it."""
    single, several = {}, {}
    for name, stream in streams.items():
        samples = _one_by_one(stream)
        if len(start := list(islice(samples, 2))) == 1:
            single[name] = start[0]
        else:
            several[name] = chain(start, samples)
    for arrays in zip_longest(*several.values()) if several else [()]:
        if any(array is None for array in arrays):
            paths = join_words(streams[name].path for name in several)
            raise Error(f"The inputs must hold equally many samples, but {paths} do not.")
        yield single | dict(zip(several, arrays, strict=True))


def _one_by_one(stream: DataStream) -> Iterator[Array]:
    tensor = stream.request.tensor
    shape = tensor.shape or ()
    for array in stream:
        if len(shape) == array.ndim and shape[:1] in ((1,), (None,)) and shape != (None,):
            yield from (array[index : index + 1] for index in range(len(array)))
        else:
            yield from array if is_stack(tensor, array.shape) else [array]
