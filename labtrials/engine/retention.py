"""Whose artifacts go."""

import collections
import shutil
from collections.abc import Iterable
from pathlib import Path

from labtrials.core import pareto
from labtrials.core.repeats import can_resume
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.core.units import MB
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.scoring.objectives import NO_SCORE, inferred_value
from labtrials.sources.outcome import OUTCOME
from labtrials.storage.folders import Folders
from labtrials.transfer import artifacts

_MOST_OF_THE_FRONT = 20
_LARGE_FOLDER, _SMALL_FILE = 10 * MB, MB // 10


def outranked(state: Snapshot, holders: dict[int, frozenset[str]], keep_best: int) -> list[TrialRecord]:
    """`holders` has the names of each finished trial's artifacts.

    A trial gives way only to better ones that saved all they meant to, and all that it was to keep. It keeps the
    `keep_best` that it ran under, so that opening a sweep with other options costs it nothing.
    """
    trials = [trial for trial in map(state.trial, sorted(holders)) if trial and not can_resume(trial)]
    trials = [trial for trial in trials if trial.origin is None or trial.status != "ok"]  # A final model stays.
    # Runs without a score rank by age. A good trial outside today's space may be inside tomorrow's, and is left be.
    unscored = [each for each in reversed(trials) if each.status == "ok" and state.loss(each) is None]
    unscored.sort(key=lambda each: constraints.distance(each, state.revision))
    # So may one that is outvoted on the metric be scored again.
    open_vote = state.revision.objectives[0].metric is None
    outvoted = {e: own[1] for e in trials if open_vote and e.cause == NO_SCORE and (own := inferred_value(e.run))}
    found = [trial for trial in trials if trial.status != "ok" and trial not in outvoted]
    for ranking in (
        [*state.ranked(trials), *unscored],
        sorted(outvoted, key=lambda e: outvoted[e] * state.revision.sign),
    ):
        better: collections.Counter[frozenset[str]] = collections.Counter()
        for trial in ranking:
            rivals = sum(count for names, count in better.items() if names.issuperset(trial.run.keep))
            if rivals >= max(keep_best, trial.run.keep_best):
                found.append(trial)
            better[holders[trial.number]] += not any(run.unsaved for run in trial.current)
    # The single run that was just made is there to be looked at, and so is the one before if that one's save failed.
    whole = [trial for trial in trials if not trial.run.unsaved]
    spared = trials[-1:] + whole[-1:] if state.revision.single and keep_best else []
    if len(state.revision.objectives) > 1:
        front = [trial for trial in state.on_the_front(trials) if max(keep_best, trial.run.keep_best)]
        spared += pareto.spread_out(front, state.losses, _MOST_OF_THE_FRONT)
    return [trial for trial in found if trial not in spared]


class Retention:
    def __init__(self, state: Snapshot, folders: Folders, keep_best: int) -> None:
        self._folders, self._keep_best = folders, keep_best
        self._holders: dict[int, frozenset[str]] = {}
        self._with_large_files: set[int] = set()
        self._note(state, folders.with_artifacts())

    def _of(self, trial: TrialRecord) -> list[Path]:
        folders = (self._folders.artifacts(trial.number, run.repeat) for run in trial.current)
        return [folder for folder in folders if folder.exists()]

    def _note(self, state: Snapshot, numbers: Iterable[int]) -> bool:
        """Returns whether any of them has artifacts."""
        finished = (trial for trial in map(state.trial, numbers) if trial and trial.status not in UNFINISHED)
        found = {trial.number: frozenset[str]().union(*map(artifacts.names, self._of(trial))) for trial in finished}
        self._holders |= {number: names for number, names in found.items() if names}
        return any(found.values())

    def _large_files(self, trial: TrialRecord) -> list[Path]:
        """None unless its folders are large in all. Small files, such as logs, always stay."""
        folders = (self._folders.files(trial.number, run.repeat) for run in trial.current)
        files = [path for folder in folders if folder.exists() for path in folder.rglob("*") if path.is_file()]
        sizes = {path: path.lstat().st_size for path in files if not path.name.startswith(OUTCOME)}
        return (
            [path for path, size in sizes.items() if size > _SMALL_FILE] if sum(sizes.values()) > _LARGE_FOLDER else []
        )

    def _drop_large_files(self, state: Snapshot, numbers: Iterable[int]) -> None:
        finished = (trial for trial in map(state.trial, numbers) if trial and trial.status not in UNFINISHED)
        if not (new := {trial.number for trial in finished if self._large_files(trial)}):
            return
        self._with_large_files |= new
        holding = [
            trial for trial in map(state.trial, self._with_large_files) if trial and trial.status not in UNFINISHED
        ]
        for trial in outranked(state, {each.number: frozenset(each.run.keep) for each in holding}, self._keep_best):
            self._with_large_files.discard(trial.number)
            for path in self._large_files(trial):
                path.unlink(missing_ok=True)

    def after_storing(self, state: Snapshot, numbers: Iterable[int]) -> None:
        """Not before: the best trial that the store knows of must still have its artifacts."""
        numbers = list(numbers)
        self._drop_large_files(state, numbers)
        if self._note(state, numbers):
            # Some may have been deleted by hand.
            holding = [trial for trial in map(state.trial, self._holders) if trial and trial.status not in UNFINISHED]
            self._holders = {trial.number: self._holders[trial.number] for trial in holding if self._of(trial)}
            for trial in outranked(state, self._holders, self._keep_best):
                del self._holders[trial.number]
                for folder in self._of(trial):
                    shutil.rmtree(folder, ignore_errors=True)
