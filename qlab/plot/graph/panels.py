"""Turning cards into drawings. Several sets of cards get one layout, so that they compare."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError
from itertools import accumulate

from qlab.plot.graph.cards import Card, edge_labels
from qlab.plot.graph.drawing import LETTER, Box, Drawing, Point, Text
from qlab.plot.graph.rows import Slot, assign_centres, assign_rows
from qlab.plot.kit import style
from qlab.support.text import shorten

_LINE, _PADDING, _BETWEEN_ROWS, _MARGIN = 14.0, 4.0, 20.0, 10.0
# An arrow over more rows than this could not be followed, so its source is named instead.
_LONGEST_ARROW = 30


@dataclass(frozen=True)
class Panel:
    """The cards of one picture, with the keys of those cards and edge labels that stand out."""

    cards: Sequence[Card]
    title: str = ""
    changed: Container[Hashable] = ()
    focus: Container[Hashable] = ()


@dataclass(frozen=True)
class _Item:
    """What takes room in a row: a card, or a place where a card's arrows pass through."""

    row: int
    parents: tuple[Hashable, ...]
    card: Card | None = None


def arrange(*panels: Panel) -> Drawing:
    """Draw panels side by side. A card that several of them have is at the same place in each."""
    rows = _rows(panels)
    items = [_items(panel.cards, own) for panel, own in zip(panels, rows, strict=True)]
    places = _share_slots(items)
    slots: dict[Hashable, Slot] = {}
    heights: dict[int, float] = defaultdict(float)
    for own, place in zip(items, places, strict=True):
        for key, item in own.items():
            known = slots.get(place[key], Slot(item.row, 0, ()))
            parents = (*known.parents, *(place[parent] for parent in item.parents))
            slots[place[key]] = Slot(item.row, max(known.width, _width(item.card)), parents)
            heights[item.row] = max(heights[item.row], _height(item.card))

    centres = assign_centres(slots)
    left = min((centres[key] - slot.width / 2 for key, slot in slots.items()), default=0)
    right = max((centres[key] + slot.width / 2 for key, slot in slots.items()), default=0)
    width = right - left + 2 * _MARGIN
    top = _MARGIN + (_LINE + _MARGIN if any(panel.title for panel in panels) else 0)
    pitches = (heights[row] + _BETWEEN_ROWS for row in range(max(heights, default=0) + 1))
    tops = list(accumulate(pitches, initial=top))

    arrows: list[tuple[Point, ...]] = []
    shapes: list[Box | Text] = []
    for index, (panel, own, place) in enumerate(zip(panels, items, places, strict=True)):
        xs = {key: index * width + _MARGIN + centres[place[key]] - left for key in own}
        if panel.title:
            shapes.append(Text((index + 0.5) * width, _MARGIN + _LINE, panel.title, bold=True))
        arrows += _arrows(own, xs, tops)
        for key, item in own.items():
            if item.card:
                shapes += _card_shapes(item.card, xs[key], tops[item.row], panel)
    return Drawing(
        len(panels) * width,
        tops[-1] - _BETWEEN_ROWS + _MARGIN,
        tuple(arrows),
        tuple(shape for shape in shapes if isinstance(shape, Box)),
        tuple(shape for shape in shapes if isinstance(shape, Text)),
        len(panels),
    )


def _sources(cards: Sequence[Card]) -> dict[Hashable, list[Card]]:
    """Give, for each card's key, the cards that write what it reads."""
    writers = {tensor.name: card for card in cards for tensor in card.writes}
    return {card.key: [writers[name] for name in card.reads] for card in cards}


def _rows(panels: Sequence[Panel]) -> list[dict[Hashable, int]]:
    """Give each panel's row for each card. A card has the same row in all, if that can be."""
    parents: dict[Hashable, list[Hashable]] = defaultdict(list)
    for panel in panels:
        for key, sources in _sources(panel.cards).items():
            parents[key] += [source.key for source in sources]
    try:
        return [assign_rows(parents)] * len(panels)
    except CycleError:  # the panels have two cards in opposite orders
        return [_rows([panel])[0] for panel in panels]


def _items(cards: Sequence[Card], rows: Mapping[Hashable, int]) -> dict[Hashable, _Item]:
    """Give the cards, and a lane through each row that an arrow has to cross."""
    items: dict[Hashable, _Item] = {}
    sources = _sources(cards)
    for card in cards:
        row, parents, far = rows[card.key], [], []
        for source in sources[card.key]:
            if row - rows[source.key] > _LONGEST_ARROW:
                far.append(f"also reads {shorten(source.title, 24)}")
                continue
            above = (source.key, rows[source.key])
            for crossed in range(rows[source.key] + 1, row):
                items[source.key, crossed] = _Item(crossed, (above,))
                above = (source.key, crossed)
            parents.append(above)
        if len(far) > 3:
            far[2:] = [f"and {len(far) - 2} more"]
        noted = replace(card, details=(*card.details, *far))
        items[card.key, row] = _Item(row, tuple(dict.fromkeys(parents)), noted)
    return items


def _share_slots(items: Sequence[Mapping[Hashable, _Item]]) -> list[dict[Hashable, Hashable]]:
    """Give each item a slot. Items that only some panels have share their row's spare slots."""
    places = []
    for own in items:
        taken: Counter[int] = Counter()
        place: dict[Hashable, Hashable] = {key: key for key in own}
        for key, item in own.items():
            if not all(key in others for others in items):
                taken[item.row] += 1
                place[key] = ("spare", item.row, taken[item.row])
        places.append(place)
    return places


def _box_size(card: Card) -> tuple[float, float]:
    lines = (card.title, *card.details)
    return LETTER * max(map(len, lines)) + 4 * _PADDING, _LINE * len(lines) + 2 * _PADDING


def _width(card: Card | None) -> float:
    if card is None:
        return 0.0
    return max([_box_size(card)[0], *(LETTER * len(words) for _, words in edge_labels(card))])


def _height(card: Card | None) -> float:
    if card is None:
        return 0.0
    return _box_size(card)[1] + (_PADDING + _LINE * len(edge_labels(card)) if card.writes else 0)


def _arrows(
    items: Mapping[Hashable, _Item], xs: Mapping[Hashable, float], tops: Sequence[float]
) -> Iterator[tuple[Point, ...]]:
    """Give each arrow's path, from the card that writes a tensor down to one that reads it."""
    for key, item in items.items():
        parents = sorted(item.parents, key=xs.__getitem__) if item.card else []
        room = _box_size(item.card)[0] if item.card else 0
        for index, parent in enumerate(parents, start=1):
            x = xs[key] + room * (index / (len(parents) + 1) - 0.5)
            path, above = [(x, tops[item.row]), (x, tops[item.row] - 7)], parent
            while True:  # up through the lanes, to the card where the arrow starts
                step = items[above]
                path.append((xs[above], tops[step.row + 1] - _BETWEEN_ROWS))
                path.append((xs[above], tops[step.row] + (_LINE if step.card else 0)))
                if step.card:
                    break
                (above,) = step.parents
            yield tuple(reversed(path))


def _card_shapes(card: Card, x: float, top: float, panel: Panel) -> Iterator[Box | Text]:
    width, height = _box_size(card)
    paper, is_edge = (
        style.REPEATED if card.is_repeated else style.PAPER,
        not (card.node or card.is_repeated),
    )
    yield Box(
        x - width / 2,
        top,
        width,
        height,
        fill=style.CHANGE if card.key in panel.changed else paper,
        outline=style.FAINT if is_edge else style.INK,
        thickness=2.5 if card.key in panel.focus else 1,
        radius=height / 2 if is_edge else 4,
        tip=card.tip,
    )
    yield Text(x, top + _LINE, card.title, bold=not is_edge)
    for index, words in enumerate(card.details, start=2):
        yield Text(x, top + index * _LINE, words, style.FAINT)
    for index, (tensor, words) in enumerate(edge_labels(card)):
        label_top = top + height + _PADDING + index * _LINE
        fill = style.CHANGE if tensor.name in panel.changed else style.PAPER
        size = LETTER * len(words)
        yield Box(x - size / 2, label_top, size, _LINE, fill, tip=shorten(tensor.name, 200))
        color = style.RANGE if tensor.is_quantized else style.FAINT
        yield Text(x, label_top + _LINE - 3, words, color)
