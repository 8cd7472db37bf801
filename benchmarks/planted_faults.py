"""How often `compare` finds a planted fault when it screens the layers, and when it measures all.

Each kind of model gets each kind of fault twice for each seed, in a random layer and at a random
strength. A mild fault may do less harm than a sound layer, so neither way ranks them all first.
"""

import runpy
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

import qlab

LAYERS, SEEDS = 120, (11, 12)
DEEP = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "support" / "deep_models.py"))


def main() -> None:
    """Print the counts, and how far the estimates are from the measured figures."""
    counts: Counter[str] = Counter()
    misses = []
    for seed, kind in product(SEEDS, DEEP["MODELS"]):
        (twin, graph, x), rng = DEEP["deep_model"](kind, LAYERS, seed), np.random.default_rng(seed)
        for fault in DEEP["FAULTS"] * 2:
            damaged, culprit = DEEP["planted"](graph, fault, rng)
            screened, full = (qlab.compare(twin, damaged, x, screen=on) for on in (True, False))
            counts["faults"] += 1
            counts["the same first three"] += screened.ranking[:3] == full.ranking[:3]
            for way, found in (("screened", screened), ("all measured", full)):
                names = [node.name for node in found.ranking]
                counts[f"{way}: ranked first"] += culprit == names[0]
                counts[f"{way}: in the first three"] += culprit in names[:3]
            pairs = zip(screened.layers, full.layers, strict=True)
            misses += [abs(a.output_sqnr - b.output_sqnr) for a, b in pairs if a.is_estimate]
    for name, count in counts.items():
        print(f"{name:36}{count:4}")
    median, most = np.nanpercentile(misses, [50, 100])
    print(f"An estimate misses by {median:.1f} dB in the median, and by {most:.1f} dB at most.")


if __name__ == "__main__":
    main()
