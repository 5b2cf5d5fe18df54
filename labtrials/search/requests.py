"""What the proposer is asked for, and what it proposes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from labtrials.core.space import Point
from labtrials.core.suggestions import Hint
from labtrials.search.selection import Search


@dataclass(frozen=True, eq=False)
class Request:
    """For `count` more trials: first at `starts`, whose missing keys are drawn, and then as `search` says."""

    count: int
    search: Search
    starts: tuple[Point, ...] = ()


@dataclass(frozen=True)
class Submit:
    """One trial at a given point. What is None is as for a trial that the search proposes."""

    point: Point
    """Its keys for suggested parameters are proposals."""
    params: dict[str, Any] | None = None
    seed: int | None = None
    reseed: bool = True
    number: int | None = None
    code: str | None = None
    hints: Mapping[str, Hint] = field(default_factory=dict)
    """Other than the search's."""
    context: Any = None
    centred: bool = False
    """Those that nothing is known of are drawn near the middle."""
