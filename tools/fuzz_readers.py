"""Fuzz the .tflite and .onnx readers, and all that people do with what they read.

    pip install atheris
    python tools/fuzz_seeds.py seeds
    (ulimit -v 6000000; python tools/fuzz_readers.py findings seeds -max_total_time=300)

The first argument is a folder for findings, and the others are libFuzzer's: folders of models to
start from, of which it adds to the first, and flags. Each kind of fault is printed once, and its
file is kept. A crash or a hang of the whole process ends the run, and its file is kept too.
"""

import random
import re
import sys
import zlib
from importlib import import_module
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["qlab_tflite", "qlab_onnx", "qlab_ops"]):
    for module in ("qlab_tflite", "qlab_onnx.read.model", "qlab_onnx.write.model", "qlab_ops"):
        import_module(module)

from fuzz_mutations import damaged
from fuzz_target import faults_of

_DRAW_ONE_IN = 16  # matplotlib takes longer than all the rest


def main(findings: Path, arguments: list[str]) -> None:
    """Fuzz until libFuzzer's flags say to stop."""
    findings.mkdir(parents=True, exist_ok=True)
    seen = set()

    def try_file(content: bytes) -> None:
        for fault in faults_of(content, draws=zlib.crc32(content) % _DRAW_ONE_IN == 0):
            if fault.kind not in seen:
                seen.add(fault.kind)
                (file := findings / re.sub(r"\W+", "-", fault.kind)).write_bytes(content)
                print(f"FAULT {fault.kind}, in {file}\n{fault.details}", flush=True)

    def mutate(content: bytes, most_bytes: int, seed: int) -> bytes:
        if seed % 8 == 0:
            return atheris.Mutate(content, most_bytes)
        return damaged(content, random.Random(seed))[:most_bytes]

    flags = ["-timeout=60", "-max_len=1000000", "-len_control=0", f"-artifact_prefix={findings}/"]
    atheris.Setup([sys.argv[0], *flags, *arguments], try_file, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
