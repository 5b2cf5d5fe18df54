"""Finds runs that may have met in a file which no copy guards, such as one that C code or a child process writes.

Such a run is run again alone. What a run writes alone is known to be its own, which shows whether trials write the
same names, and must go one at a time, or each has its own.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.messages import Notice, Suspects
from labtrials.results.snapshot import Snapshot

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")
_VARIES = re.compile(r"[0-9a-f]{8}[0-9a-f-]*|\d+(?:\.\d+)?(?:e-?\d+)?")
_MOST_SECOND_RUNS = 3
"""Once so many runs were repeated because a file was taken over at a bad moment, going one at a time costs less."""


_Name = tuple[int, int]
"""A run's trial and repeat."""


def _is_written_as(token: str, value: float) -> bool:
    """Returns whether a number in a file's name is this value, rounded to the digits that it shows."""
    if "." not in token and "e" not in token:
        return float(token) == value
    digits, _, exponent = token.partition("e")
    decimals = len(digits.partition(".")[2])
    last_place = float(f"1e{int(exponent or 0) - decimals}")
    is_a_number = 0 < last_place < math.inf  # A part of a hash, such as 3e999, is none.
    return is_a_number and abs(float(token) - abs(value)) <= last_place / 2


def _shown_in(path: str, values: Mapping[str, Any]) -> set[str]:
    """Returns the names of the values that appear in the path."""
    tokens, words = _NUMBER.findall(path), re.findall(r"[A-Za-z0-9]+", path)
    return {
        name
        for name, value in values.items()
        if (type(value) in (int, float) and any(_is_written_as(token, value) for token in tokens))
        or (type(value) is str and value in words)
    }


def has_its_own_name(path: str, runs: Sequence[Mapping[str, Any]]) -> bool:
    """Returns whether the path tells one run from all the others. `runs` has the values that each could name."""
    shown = [_shown_in(path, values) for values in runs]

    def stands_out(own: set[str]) -> bool:
        return bool(own) and all(own - other for other in shown if other is not own)

    return any(map(stands_out, shown))


def one_at_a_time(shared: Sequence[str]) -> Notice:
    return Notice(
        f"Trials run one at a time, since they all use {', '.join(shared)} in a way that cannot be redirected, as C "
        "code and child processes do. To run them together, put that under lt.current().dir.",
        warning=True,
    )


class Clashes:
    """Tracks which runs overlap. `shared` has the files that are known to keep trials from running together."""

    def __init__(self, shared: tuple[str, ...]) -> None:
        self.shared = shared
        self._running: dict[int, _Name] = {}
        self._beside: dict[int, set[_Name]] = {}
        self._spoiled: set[int] = set()
        self._outputs: dict[int, list[str]] = {}
        self._changed: dict[str, set[_Name]] = {}
        """Maps a file to the runs that were going on when it first changed."""
        self._written_alone: dict[str, _Name] = {}
        self._patterns_alone: dict[str, _Name] = {}
        self._own_patterns: set[str] = set()
        self._has_clashed = False
        self._exposures = 0

    def began(self, run: int, number: int, repeat: int) -> None:
        self._beside[run] = set(self._running.values())
        for other in self._running:
            self._beside[other].add((number, repeat))
        self._running[run] = (number, repeat)

    def ended(self, run: int) -> tuple[bool, list[str]]:
        """Forgets a run. Returns whether it is spoiled, and the files that it has shown to be outputs."""
        self._running.pop(run, None)
        self._beside.pop(run, None)
        is_spoiled = run in self._spoiled
        self._spoiled.discard(run)
        return is_spoiled, self._outputs.pop(run, [])

    def spoiled_through(self, suspects: Suspects, state: Snapshot) -> str | None:
        """Returns the file through which the run may have got another's bytes, if there is one."""
        own, others = self._running[suspects.run], self._beside[suspects.run]
        self._outputs[suspects.run] = [path for path in suspects.written if self._is_an_output(path, suspects, state)]
        if not others:
            self._learn_from_a_lone_run(suspects, own)
            return None
        runs = [_values(state, name, suspects.read_its_number) for name in (own, *others)]
        clashing = [
            path
            for path in suspects.written
            if path in suspects.constant or not (_pattern(path) in self._own_patterns or has_its_own_name(path, runs))
        ]
        if clashing:
            self._has_clashed = True
        if suspects.exposed:
            self._exposures += 1
        if self._exposures >= _MOST_SECOND_RUNS and not self.shared:
            self.shared = suspects.exposed[:1]
        unsafe = [*clashing, *suspects.exposed]
        if not unsafe:
            return None
        self._spoiled.add(suspects.run)
        return unsafe[0]

    def _is_an_output(self, path: str, suspects: Suspects, state: Snapshot) -> bool:
        """Tells a trial's output from an input that the user has edited meanwhile, which happens only once."""
        if path not in state.revision.files:
            return True
        own, others = self._running[suspects.run], self._beside[suspects.run]
        at_first_change = self._changed.setdefault(path, {own, *others})
        has_changed_before = own not in at_first_change
        return has_changed_before or (not state.done and not others)

    def _learn_from_a_lone_run(self, suspects: Suspects, own: _Name) -> None:
        """Notes which names all runs write, and which patterns of names give every run a file of its own."""
        rewritten = []
        for path in suspects.written:
            if self._written_alone.setdefault(path, own) != own:
                rewritten.append(path)
                continue
            pattern = _pattern(path)
            if self._patterns_alone.setdefault(pattern, own) != own:
                self._own_patterns.add(pattern)
        self._own_patterns -= set(map(_pattern, rewritten))
        if self._has_clashed and not self.shared:
            self.shared = tuple(rewritten or suspects.constant)[:3]


def _pattern(path: str) -> str:
    return _VARIES.sub("#", path)


def _values(state: Snapshot, name: _Name, with_number: bool) -> dict[str, Any]:
    """Returns the values that a run could put into a file's name. A leading space keeps ours apart from parameters."""
    number, repeat = name
    trial = state.trial(number)
    assert trial
    run = trial.only(repeat).run
    values = dict(run.params)
    if with_number:
        values[" number"] = trial.number
    if len(trial.current) > 1:
        values[" repeat"] = run.fold
    return values
