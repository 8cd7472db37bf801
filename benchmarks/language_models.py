"""Quantize a language model with qlab and with llama.cpp, and judge each file with both.

    micromamba create -p llama-cpp -c conda-forge llama.cpp
    PATH=llama-cpp/bin:$PATH python benchmarks/language_models.py calibration.txt test.txt FOLDER

Both calibrate on the same windows. A file that FOLDER has already is not made again. The exit
status is 1 if llama.cpp's perplexity of any file is more than 2% from qlab's.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import qlab

WINDOW, CALIBRATION_WINDOWS, TEST_WINDOWS = 512, 16, 4
TOLERANCE = 0.02
THEIR_TYPES = ("Q4_K_M", "IQ4_NL", "Q4_0")


def llama_cpp(program: str, *arguments: object) -> str:
    """Run one of llama.cpp's programs, and give all that it prints."""
    command = [f"llama-{program}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def in_windows(text: Path, windows: int) -> list[object]:
    """Give the options with which llama.cpp reads the first windows of a text, as qlab does."""
    return ["-f", text, "--no-escape", "-c", WINDOW, "-b", WINDOW, "--chunks", windows]


def their_files(float_file: Path, calibration: Path) -> Iterator[Path]:
    """Quantize with llama.cpp and its importance matrix."""
    matrix = float_file.with_name("importance.gguf")
    for kind in THEIR_TYPES:
        if not (path := float_file.with_name(f"llama.cpp-{kind}.gguf")).exists():
            if not matrix.exists():
                text = in_windows(calibration, CALIBRATION_WINDOWS)
                llama_cpp("imatrix", "-m", float_file, *text, "--no-ppl", "-o", matrix)
            draft = path.with_suffix(".part")
            llama_cpp("quantize", "--imatrix", matrix, float_file, draft, kind)
            draft.rename(path)
        yield path


def our_files(graph: qlab.Graph, calibration: Path, folder: Path) -> Iterator[Path]:
    """Quantize with qlab: to two formats, and to the size of llama.cpp's Q4_K_M."""
    data = qlab.text_windows(graph, calibration, window=WINDOW, windows=CALIBRATION_WINDOWS)
    settings = {
        "mixed": {"max_bytes": (folder / "llama.cpp-Q4_K_M.gguf").stat().st_size},
        "iq4_nl": {"weights": "iq4_nl"},
        "q4_0": {"weights": "q4_0"},
    }
    for name, options in settings.items():
        if not (path := folder / f"qlab-{name}.gguf").exists():
            started = time.process_time()
            qlab.save(qlab.quantize(graph, data, activations="float", **options), path)
            print(f"{path.name} took {time.process_time() - started:.0f} s of processor time.")
        yield path


def perplexity_of_second_halves(found: qlab.LanguageComparison) -> float:
    """Score only the tokens that llama.cpp scores: those with half a window before them."""
    return float(np.exp(np.mean([window.loss[WINDOW // 2 :] for window in found.windows])))


def their_perplexity(path: Path, text: Path) -> float:
    """Give the perplexity that llama.cpp finds for a file."""
    printed = llama_cpp("perplexity", "-m", path, *in_windows(text, TEST_WINDOWS))
    if not (match := re.search(r"Final estimate: PPL = ([\d.]+)", printed)):
        sys.exit(f"llama-perplexity gave no figure for {path}:\n{printed[-2000:]}")
    return float(match[1])


def judge(graph: qlab.Graph, files: list[Path], text: Path) -> bool:
    """Print a row for each file. Tell whether both programs agree on all perplexities."""
    test = qlab.text_windows(graph, text, window=WINDOW, windows=TEST_WINDOWS)
    print("| file | MB | KL | same top token | perplexity | second halves | in llama.cpp | apart |")
    print("|---" * 8 + "|")
    gaps = []
    for path in files:
        found = qlab.compare(graph, qlab.load(path), test, harm_tokens=0)
        ours, theirs = perplexity_of_second_halves(found), their_perplexity(path, text)
        gaps.append(theirs / ours - 1)
        print(
            f"| {path.stem} | {path.stat().st_size / 1e6:.1f} | {found.kl:.4f} "
            f"| {found.agreement.value:.1%} | {found.perplexity.value:.3f} "
            f"| {ours:.3f} | {theirs:.3f} | {gaps[-1]:+.2%} |",
            flush=True,
        )
    return all(abs(gap) <= TOLERANCE for gap in gaps)


def main() -> int:
    """Make the files that are missing, and judge all."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("calibration", "test", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    given = parser.parse_args()
    if not shutil.which("llama-perplexity"):
        sys.exit("llama.cpp's programs are not on the path. conda-forge has them as llama.cpp.")

    given.folder.mkdir(parents=True, exist_ok=True)
    if not (float_file := given.folder / "float.gguf").exists():
        qlab.save(qlab.load(given.model), float_file)
    graph = qlab.load(float_file)
    files = [float_file, *their_files(float_file, given.calibration)]
    files += our_files(graph, given.calibration, given.folder)

    return 0 if judge(graph, files, given.test) else 1


if __name__ == "__main__":
    sys.exit(main())
