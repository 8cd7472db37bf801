"""Timing rivals in turn, and printing their ratios."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Times = list[float]  # the seconds of each round


@dataclass(frozen=True)
class Stopwatch:
    """Times rivals in turn, round after round, so that a busy moment hits them all alike."""

    rounds: int
    clock: Callable[[], float] = time.perf_counter

    def once(self, job: Callable[[], object]) -> float:
        """Give the seconds of one call."""
        start = self.clock()
        job()
        return self.clock() - start

    def in_turn(self, jobs: Mapping[str, Callable[[], object]]) -> dict[str, Times]:
        """Give each job's times, after a round that only warms up."""
        rounds = [[self.once(job) for job in jobs.values()] for _ in range(1 + self.rounds)]
        return dict(zip(jobs, map(list, zip(*rounds[1:], strict=True)), strict=True))


def _spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def print_ratios(title: str, aim: str, rows: Mapping[str, tuple[Times, Times]]) -> None:
    """Print how many times as fast as the peer qlab is. Each row has (qlab's times, the peer's)."""
    print(f"\n{title}{f'. The aim is {aim}' if aim else ''}")
    print(f"  {'':24}{'qlab ms':>10}{'peer ms':>10}   median (least to most)")
    ratios = {name: [b / a for a, b in zip(*row, strict=True)] for name, row in rows.items()}
    for name, row in rows.items():
        times = "".join(f"{1000 * statistics.median(each):10.3f}" for each in row)
        print(f"  {name:24}{times}  {_spread(ratios[name])}")
    if len(rows) > 1:
        means = [statistics.geometric_mean(each) for each in zip(*ratios.values(), strict=True)]
        print(f"  {'geometric mean':44}  {_spread(means)}", flush=True)
