"""Fuzz the readers of models and of samples, and all that people do with what they read.

    python tools/fuzz_readers.py findings --cases 500
    python tools/fuzz_readers.py findings gguf my-model.onnx --first 500 --cases 5000

A case follows from its reader and its number, so each run can be repeated. Each kind of fault is
printed once, and its files are kept. The cases run in a child process under caps, which need Linux.
"""

import argparse
import multiprocessing
import random
import re
import resource
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

from fuzzing.cases import Case, damaged
from fuzzing.seeds import SEEDS, case_of
from fuzzing.target import SECONDS_TO_COMPILE, Fault, Trial, tried

import qlab

_ADDRESS_SPACE, _MOST_MEMORY = 4 << 30, 1 << 30
_MOST_SECONDS, _MOST_SECONDS_WAITING = 10, 180  # of the processor, and of the clock
# With limits this low, an array that no limit guards stands out.
_LIMITS = {"tensor_bytes": 16 << 20, "file_bytes": 64 << 20}
_COMPILE_ONE_IN, _DRAW_ONE_IN = 8, 64


def numbered_case(reader: str, seeds: Sequence[Case], number: int) -> Case:
    """Give the damaged case that has this number."""
    rng = random.Random(f"{reader} {number}")
    return damaged(rng.choice(seeds), rng)


def _work(reader: str, seeds: Sequence[Case], numbers: range, results: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    qlab.set_limits(**_LIMITS)
    for number in numbers:
        compiles, draws = (number % each == 1 for each in (_COMPILE_ONE_IN, _DRAW_ONE_IN))
        # Neither signal has a handler, so they end a hang in Python, C++ or Rust alike.
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS + compiles * SECONDS_TO_COMPILE)
        signal.alarm(_MOST_SECONDS_WAITING)
        case = numbered_case(reader, seeds, number)
        smallest_mapped = 1 if number % 2 else sys.maxsize  # as if the file were a large one
        with patch("qlab.support.mapping._SMALLEST_MAPPED", smallest_mapped):
            trial = tried(case, compiles=compiles, draws=draws)
        if (peak := resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10) > _MOST_MEMORY:
            trial.faults.append(Fault(f"much memory for {case.name}", f"{peak >> 20} MiB"))
        results.send(trial)
        if peak > _MOST_MEMORY:  # only a new process has a new peak
            return


def _trials(reader: str, seeds: Sequence[Case], numbers: range) -> Iterator[Trial]:
    """Give each case's trial. A child that dies is a fault of its case, and another goes on."""
    context = multiprocessing.get_context("fork")
    while numbers:
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(reader, seeds, numbers, sender))
        child.start()
        sender.close()
        try:
            while numbers:
                yield results.recv()
                numbers = numbers[1:]
        except EOFError:
            child.join()
            if child.exitcode:
                is_hang = -child.exitcode in (signal.SIGPROF, signal.SIGALRM)
                how = "hang" if is_hang else f"exit {child.exitcode}"
                yield Trial(0, faults=[Fault(f"{how} at {reader} {numbers[0]}", "")])
                numbers = numbers[1:]
        child.join()


def fuzz(reader: str, numbers: range, findings: Path) -> Counter[str]:
    """Try the cases of a reader, or of a model's path. Count how far they get, and their faults."""
    seeds = list(SEEDS[reader]()) if reader in SEEDS else [case_of(Path(reader))]
    counts, seen = Counter[str](), set()
    for number, trial in zip(numbers, _trials(reader, seeds, numbers), strict=True):
        counts.update(["cases", *trial.worked, *["faulty"] * bool(trial.faults)])
        for fault in trial.faults:
            if fault.kind not in seen:
                seen.add(fault.kind)
                case = numbered_case(reader, seeds, number)
                path = case.write(findings / re.sub(r"\W+", "-", f"{reader} {number}"))
                print(f"FAULT {fault.kind}, from {case.name!r}, in {path}\n{fault.details}")
    return counts


def main() -> int:
    """Print a row for each reader. The exit status is 1 if there is a fault."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("findings", type=Path, help="a folder for the files that cause faults")
    parser.add_argument("readers", nargs="*", help=f"a model's path, or {', '.join(SEEDS)}")
    parser.add_argument("--cases", type=int, default=200, help="for each reader")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    options, faulty = parser.parse_args(), 0
    for reader in options.readers or SEEDS:
        counts = fuzz(reader, range(options.first, options.first + options.cases), options.findings)
        row = ", ".join(f"{counts[n]} {n}" for n in ("cases", "load", "run", "save", "faulty"))
        print(f"{reader}: {row}", flush=True)
        faulty += counts["faulty"]
    return int(faulty > 0)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    sys.exit(main())
