"""Runs that may have met in a file which no copy guards, as one that C code or a child process writes.

Such a run is run again alone. What a run writes alone is known to be its own, which shows whether trials write the
same names, and must go one at a time, or each has its own.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.messages import Notice, Suspects
from labtrials.results.snapshot import Snapshot

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")
_VARIES = re.compile(r"[0-9a-f]{8}[0-9a-f-]*|\d+(?:\.\d+)?(?:e-?\d+)?")
_MOST_SECOND_RUNS = 3
"""For files that were only taken over at a bad moment. After so many, going one at a time costs less."""


_Name = tuple[int, int]
"""A run's trial and repeat."""


def _is_written_as(token: str, value: float) -> bool:
    if "." not in token and "e" not in token:
        return float(token) == value
    digits, _, exponent = token.partition("e")
    last_place = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return abs(float(token) - abs(value)) <= last_place / 2


def _shown_in(path: str, values: Mapping[str, Any]) -> set[str]:
    """The names of those values that the path has."""
    tokens, words = _NUMBER.findall(path), re.findall(r"[A-Za-z0-9]+", path)
    return {
        name
        for name, value in values.items()
        if (type(value) in (int, float) and any(_is_written_as(token, value) for token in tokens))
        or (type(value) is str and value in words)
    }


def has_its_own_name(path: str, runs: Sequence[Mapping[str, Any]]) -> bool:
    """Whether it tells one of these runs from all the others, by the values that each could put into a name."""
    shown = [_shown_in(path, each) for each in runs]
    return any(all(own - other for other in shown if other is not own) for own in shown if own)


def one_at_a_time(shared: Sequence[str]) -> Notice:
    return Notice(
        f"Trials run one at a time, since they all use {', '.join(shared)} in a way that cannot be redirected, as C "
        "code and child processes do. To run them together, put that under lt.current().dir.",
        warning=True,
    )


class Clashes:
    """`shared` are the files that are known to keep trials from running together."""

    def __init__(self, shared: tuple[str, ...]) -> None:
        self.shared = shared
        self._running: dict[int, _Name] = {}
        self._beside: dict[int, set[_Name]] = {}
        self._spoiled: set[int] = set()
        self._outputs: dict[int, list[str]] = {}
        self._changed: dict[str, set[_Name]] = {}
        """For each file, the runs in whose time it changed first."""
        self._written_alone: dict[str, _Name] = {}
        self._patterns_alone: dict[str, _Name] = {}
        self._own_patterns: set[str] = set()
        self._has_clashed, self._exposures = False, 0

    def began(self, run: int, number: int, repeat: int) -> None:
        self._beside[run] = set(self._running.values())
        for other in self._running:
            self._beside[other].add((number, repeat))
        self._running[run] = (number, repeat)

    def ended(self, run: int) -> tuple[bool, list[str]]:
        """Whether it is spoiled, and the files that it has shown to be the trials' own."""
        self._running.pop(run, None)
        self._beside.pop(run, None)
        is_spoiled = run in self._spoiled
        self._spoiled.discard(run)
        return is_spoiled, self._outputs.pop(run, [])

    def spoiled_through(self, suspects: Suspects, state: Snapshot) -> str | None:
        """The file through which the run may have got another's bytes, if there is one."""
        own, others = self._running[suspects.run], self._beside[suspects.run]
        self._outputs[suspects.run] = [path for path in suspects.written if self._is_an_output(path, suspects, state)]
        if not others:
            self._learn(suspects, own)
            return None
        runs = [_values(state, name, suspects.read_its_number) for name in (own, *others)]
        clashing = [
            path
            for path in suspects.written
            if path in suspects.constant or not (_pattern(path) in self._own_patterns or has_its_own_name(path, runs))
        ]
        self._has_clashed |= bool(clashing)
        self._exposures += bool(suspects.exposed)
        if self._exposures >= _MOST_SECOND_RUNS:
            self.shared = self.shared or suspects.exposed[:1]
        path = next(iter((*clashing, *suspects.exposed)), None)
        self._spoiled |= set() if path is None else {suspects.run}
        return path

    def _is_an_output(self, path: str, suspects: Suspects, state: Snapshot) -> bool:
        """A file that was there before may be one that the user has edited meanwhile, which happens once."""
        if path not in state.revision.files:
            return True
        during = {self._running[suspects.run], *self._beside[suspects.run]}
        has_changed_before = self._running[suspects.run] not in self._changed.setdefault(path, during)
        return has_changed_before or (not state.done and not self._beside[suspects.run])

    def _learn(self, suspects: Suspects, own: _Name) -> None:
        again = [path for path in suspects.written if self._written_alone.setdefault(path, own) != own]
        if self._has_clashed:
            self.shared = self.shared or tuple(again or suspects.constant)[:3]
        for pattern in (_pattern(path) for path in suspects.written if path not in again):
            if self._patterns_alone.setdefault(pattern, own) != own:
                self._own_patterns.add(pattern)
        self._own_patterns -= set(map(_pattern, again))


def _pattern(path: str) -> str:
    return _VARIES.sub("#", path)


def _values(state: Snapshot, name: _Name, with_number: bool) -> dict[str, Any]:
    trial = state.trial(name[0])
    assert trial
    run = trial.only(name[1]).run
    numbers = {" number": trial.number} if with_number else {}
    return run.params | numbers | ({" repeat": run.repeat} if state.revision.repeats > 1 else {})
