"""Placing boxes in rows, so that every arrow points down. It sees only keys, widths and parents."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import accumulate
from statistics import fmean

_GAP = 16.0


@dataclass(frozen=True)
class Slot:
    """Room for one box in a row. It is placed as nearly as possible under its `parents`."""

    row: int
    width: float
    parents: tuple[Hashable, ...]


def assign_rows(parents: Mapping[Hashable, Sequence[Hashable]]) -> dict[Hashable, int]:
    """Put each item below all of its parents. One with no parent sits just above a child."""
    order = list(TopologicalSorter(parents).static_order())
    rows: dict[Hashable, int] = {}
    child_rows = defaultdict(list)
    for item in order:
        rows[item] = 1 + max((rows[parent] for parent in parents[item]), default=-1)
        for parent in parents[item]:
            child_rows[parent].append(rows[item])
    return rows | {i: min(child_rows[i]) - 1 for i in order if child_rows[i] and not parents[i]}


def assign_centres(slots: Mapping[Hashable, Slot]) -> dict[Hashable, float]:
    """Give each slot's x, row by row, as near to the mean of its parents' as room allows."""
    by_row = defaultdict(list)
    for key, slot in slots.items():
        by_row[slot.row].append(key)
    centres: dict[Hashable, float] = {}
    for row in sorted(by_row):
        targets = {
            key: fmean(centres[parent] for parent in _main_parents(slots, key))
            for key in by_row[row]
            if slots[key].parents
        }
        # A slot with no parent goes to the right of the others, and pushes none of them aside.
        keys = sorted(targets, key=targets.__getitem__)
        centres |= zip(keys, _pack([(targets[k], slots[k].width) for k in keys]), strict=True)
        edge = centres[keys[-1]] + slots[keys[-1]].width / 2 if keys else 0.0
        for key in (key for key in by_row[row] if key not in targets):
            centres[key] = edge + _GAP + slots[key].width / 2
            edge += _GAP + slots[key].width
    return centres


def _main_parents(slots: Mapping[Hashable, Slot], key: Hashable) -> Sequence[Hashable]:
    """Leave out parents that sit at the side, or each would pull a long chain further across."""
    parents = slots[key].parents
    return [parent for parent in parents if slots[parent].parents] or parents


def _pack(items: Sequence[tuple[float, float]]) -> list[float]:
    """Give centres for (target centre, width) items: in order, apart, and near their targets.

    Items that would overlap join into a block, which sits at the mean of its members' targets.
    """
    ends = accumulate(width + _GAP for _, width in items)
    offsets = [end - (width + _GAP) / 2 for end, (_, width) in zip(ends, items, strict=True)]
    blocks: list[tuple[float, int]] = []  # (the sum of the shifts that its members want, how many)
    for (target, _), offset in zip(items, offsets, strict=True):
        total, count = target - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            joined_total, joined_count = blocks.pop()
            total, count = total + joined_total, count + joined_count
        blocks.append((total, count))
    shifts = [total / count for total, count in blocks for _ in range(count)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]
