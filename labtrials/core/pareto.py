"""Comparing results on several objectives. Lower is better on each."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Losses = tuple[float, ...]


def no_worse(losses: Losses, others: Losses) -> bool:
    return all(map(operator.le, losses, others))


def undominated(items: Iterable[T], key: Callable[[T], Losses]) -> list[T]:
    """Those that no other beats, by their first loss. Of equals it has the earliest."""
    front: list[tuple[Losses, T]] = []
    for losses, item in sorted(((key(item), item) for item in items), key=operator.itemgetter(0)):
        if not any(no_worse(each, losses) for each, _ in reversed(front)):
            front.append((losses, item))
    return [item for _, item in front]


def spread_out(items: Sequence[T], key: Callable[[T], Losses], most: int) -> list[T]:
    """The best on each objective, and then again and again the one that is furthest, by ranks, from those taken."""
    if len(items) <= most:
        return list(items)
    places = [*zip(*map(ranks, zip(*map(key, items), strict=True)), strict=True)]
    ends = [min(range(len(items)), key=lambda at: places[at][axis]) for axis in range(len(places[0]))]
    gaps, taken = dict.fromkeys(range(len(items)), float("inf")), list[int]()
    while len(taken) < most:
        taken.append(new := next((at for at in ends if at in gaps), max(gaps, key=gaps.__getitem__)))
        del gaps[new]
        gaps = {at: min(gap, sum(map(abs, map(operator.sub, places[at], places[new])))) for at, gap in gaps.items()}
    return [items[at] for at in sorted(taken)]


def ranks(values: Sequence[float]) -> list[int]:
    """How many distinct values are lower than each."""
    order = {value: at for at, value in enumerate(sorted(set(values)))}
    return [order[value] for value in values]
