"""ONNX's own shape inference, in a process of its own.

It is C++ that trusts the file: a few damaged bytes can make it crash, hang or take all memory.
One process serves all loads. It runs this file as a script, and ends when its input does.
"""

import atexit
import faulthandler
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import IO

_MEMORY_BYTES = 1 << 30  # what the process may take, besides a multiple of the model's size
_MEMORY_PER_BYTE = 200
_SECONDS = 5  # how long it may work, besides a time for each byte
_SECONDS_PER_BYTE = 1e-5

_one_at_a_time = threading.Lock()


def with_inferred_shapes(model: bytes) -> bytes:
    """Give a model with the shapes that ONNX can work out. Raise EOFError if that is fatal."""
    with _one_at_a_time:
        if _process_of(os.getpid()).poll() is not None:
            _process_of.cache_clear()
        process = _process_of(os.getpid())
        assert process.stdin
        assert process.stdout
        try:
            _send(process.stdin, model)
            return _receive(process.stdout)
        except BaseException:  # after Ctrl-C too, or the next load would get this answer
            _stop(process, os.getpid())
            raise


@cache
def _process_of(owner: int) -> "subprocess.Popen[bytes]":
    """Start the process. A fork is another `owner`, and must not share its parent's pipes."""
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | settings,
        start_new_session=True,  # so that Ctrl-C is not meant for it
    )
    atexit.register(_stop, process, owner)
    return process


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if owner == os.getpid():
        with suppress(OSError), process:  # leaving it closes the pipes
            process.kill()
        process.wait()


def _send(stream: IO[bytes], message: bytes) -> None:
    stream.write(len(message).to_bytes(8))
    stream.write(message)
    stream.flush()


def _receive(stream: IO[bytes]) -> bytes:
    header = stream.read(8)
    message = stream.read(size := int.from_bytes(header))
    if len(header) < 8 or len(message) < size:
        raise EOFError
    return message


def _cap_memory(most_bytes: int) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # there is a lower cap already, or the system has none
            _, hard_cap = resource.getrlimit(resource.RLIMIT_DATA)
            resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, hard_cap))


def _serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    from onnx.shape_inference import infer_shapes

    while True:
        model = _receive(requests)
        _cap_memory(_MEMORY_BYTES + _MEMORY_PER_BYTE * len(model))
        # This timer needs no help from the interpreter, which the C++ code holds up.
        faulthandler.dump_traceback_later(_SECONDS + _SECONDS_PER_BYTE * len(model), exit=True)
        with suppress(Exception):  # qlab's own rules will name the node at fault
            model = infer_shapes(model, data_prop=True).SerializeToString()
        faulthandler.cancel_dump_traceback_later()
        _send(answers, model)


if __name__ == "__main__":
    # Whatever else is printed must not get between the answers.
    own_output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _serve(sys.stdin.buffer, own_output)
