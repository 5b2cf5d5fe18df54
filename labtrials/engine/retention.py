"""Deletes the artifacts and large files of trials that are no longer among the best."""

import collections
import math
from collections.abc import Iterable
from pathlib import Path

from labtrials.core import pareto
from labtrials.core.resuming import can_resume
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.core.units import MB
from labtrials.engine.small_artifacts import SmallArtifacts, folders_of
from labtrials.results.extensions import waits_to_be_taken_up
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.scoring.objectives import NO_SCORE, inferred_value
from labtrials.sources.outcome import OUTCOME
from labtrials.storage.folders import Folders
from labtrials.transfer import artifacts

_MOST_OF_THE_FRONT = 20
_LARGE_FOLDER = 10 * MB
_SMALL_FILE = MB // 10


def _ranking(state: Snapshot, trials: list[TrialRecord]) -> list[TrialRecord]:
    """Puts the best first. Trials without a score follow, nearest to the limits first, and then newest first.

    A good trial outside today's space is in neither group. It is left alone, since it may be inside tomorrow's.
    """
    unscored = [trial for trial in reversed(trials) if trial.status == "ok" and state.loss(trial) is None]
    unscored.sort(key=lambda trial: constraints.distance(trial, state.revision))
    return [*state.ranked(trials), *unscored]


def _losses_on_another_metric(state: Snapshot, trials: list[TrialRecord]) -> dict[TrialRecord, float]:
    """Returns the own losses of the trials that lack the inferred metric. That may change, and score them again."""
    if state.revision.objectives[0].metric is not None:
        return {}
    losses = {}
    for trial in trials:
        inferred = inferred_value(trial.run) if trial.cause == NO_SCORE else None
        if trial.status == "diverged" and trial.run.status == "ok" and not state.revision.found_metric:
            inferred = ("loss", trial.run.logged.get("loss", math.nan))  # Only its validation may have been NaN.
        if inferred and not (trial.status == "diverged" and math.isnan(inferred[1])):
            losses[trial] = inferred[1] * state.revision.sign
    return losses


def _beyond_the_best(
    ranking: list[TrialRecord], holders: dict[int, frozenset[str]], keep_best: int
) -> list[TrialRecord]:
    """Returns the trials that come after enough better ones.

    A better trial counts only if all its saves succeeded, and it holds all that this one was to keep. A trial keeps
    the `keep_best` that it ran under, so that opening a sweep with other options costs it nothing.
    """
    found = []
    better: collections.Counter[frozenset[str]] = collections.Counter()
    for trial in ranking:
        replacements = sum(count for names, count in better.items() if names.issuperset(trial.run.keep))
        if replacements >= max(keep_best, trial.run.keep_best):
            found.append(trial)
        if not any(run.unsaved for run in trial.current):
            better[holders[trial.number]] += 1
    return found


def _spared(state: Snapshot, trials: list[TrialRecord], keep_best: int) -> list[TrialRecord]:
    """Returns the trials that keep their artifacts whatever their rank."""
    spared = []
    if state.revision.single and keep_best:
        # The single run that was just made is there to be looked at, and so is the one before if its save failed.
        fully_saved = [trial for trial in trials if not trial.run.unsaved]
        spared += trials[-1:] + fully_saved[-1:]
    if len(state.revision.objectives) > 1:
        front = [trial for trial in state.on_the_front(trials) if max(keep_best, trial.run.keep_best)]
        spared += pareto.spread_out(front, state.losses, _MOST_OF_THE_FRONT)
    return spared


def _is_there_to_stay(state: Snapshot, trial: TrialRecord) -> bool:
    if waits_to_be_taken_up(state, trial):
        return True
    return trial.status == "ok" and (trial.purpose == "refit" or state.is_baseline(trial))


def outranked(state: Snapshot, holders: dict[int, frozenset[str]], keep_best: int) -> list[TrialRecord]:
    """Returns the trials whose artifacts can go. `holders` has the names of each finished trial's artifacts."""
    trials = [trial for trial in map(state.trial, sorted(holders)) if trial and not can_resume(trial)]
    trials = [trial for trial in trials if not _is_there_to_stay(state, trial)]
    other_losses = _losses_on_another_metric(state, trials)
    other_ranking = sorted(other_losses, key=lambda trial: other_losses[trial])

    found = [trial for trial in trials if trial.status != "ok" and trial not in other_losses]
    found += _beyond_the_best(_ranking(state, trials), holders, keep_best)
    found += _beyond_the_best(other_ranking, holders, keep_best)
    spared = _spared(state, trials, keep_best)
    return [trial for trial in found if trial not in spared]


def _finished(state: Snapshot, numbers: Iterable[int]) -> list[TrialRecord]:
    return [trial for trial in map(state.trial, numbers) if trial and trial.status not in UNFINISHED]


class Retention:
    """Tracks which trials hold artifacts or large files, and deletes those of the outranked."""

    def __init__(self, state: Snapshot, folders: Folders, keep_best: int) -> None:
        self._folders = folders
        self._keep_best = keep_best
        self._small = SmallArtifacts(folders)
        with_artifacts = _finished(state, folders.with_artifacts())
        self._cut_down = {trial.number for trial in with_artifacts if self._small.are_all_that_is_left(trial)}
        """The trials that had lost their large artifacts before. What they have left counts once more are added."""
        self._holders = self._artifact_names(state, {trial.number for trial in with_artifacts} - self._cut_down)
        self._with_large_files: set[int] = set()

    def after_storing(self, state: Snapshot, numbers: Iterable[int]) -> None:
        """Deletes what these trials outrank. They must be stored, so that the store's best keeps its artifacts."""
        numbers = [trial.number for trial in map(state.trial, numbers) if trial and not trial.confirm_runs]
        self._drop_large_files(state, numbers)
        self._drop_artifacts(state, numbers)

    def _artifact_names(self, state: Snapshot, numbers: Iterable[int]) -> dict[int, frozenset[str]]:
        """Returns the names of the artifacts of those trials that have finished and hold any."""
        found = {}
        for trial in _finished(state, numbers):
            names = frozenset(name for folder in folders_of(trial, self._folders) for name in artifacts.names(folder))
            if names and not self._small.are_all_that_is_left(trial):
                found[trial.number] = names
        return found

    def _drop_artifacts(self, state: Snapshot, numbers: Iterable[int]) -> None:
        new = self._artifact_names(state, numbers)
        if not new:
            return
        for trial in _finished(state, self._cut_down - new.keys()):
            self._small.keep_only_those(state, trial)
        self._cut_down.clear()
        holders = self._holders | new
        # The user may have deleted some, and those must not displace any that are left.
        remaining = [trial for trial in _finished(state, holders) if folders_of(trial, self._folders)]
        self._holders = {trial.number: holders[trial.number] for trial in remaining}
        for trial in outranked(state, self._holders, self._keep_best):
            del self._holders[trial.number]
            self._small.keep_only_those(state, trial)

    def _large_files(self, trial: TrialRecord) -> list[Path]:
        """Returns a trial's large files, if its folders are large in all. Small files, such as logs, always stay."""
        folders = (self._folders.files(trial.number, run.repeat) for run in trial.current)
        files = [path for folder in folders if folder.exists() for path in folder.rglob("*") if path.is_file()]
        sizes = {path: path.lstat().st_size for path in files if not path.name.startswith(OUTCOME)}
        if sum(sizes.values()) <= _LARGE_FOLDER:
            return []
        return [path for path, size in sizes.items() if size > _SMALL_FILE]

    def _drop_large_files(self, state: Snapshot, numbers: Iterable[int]) -> None:
        new = {trial.number for trial in _finished(state, numbers) if self._large_files(trial)}
        if not new:
            return
        self._with_large_files |= new
        holders = {trial.number: frozenset(trial.run.keep) for trial in _finished(state, self._with_large_files)}
        for trial in outranked(state, holders, self._keep_best):
            self._with_large_files.discard(trial.number)
            for path in self._large_files(trial):
                path.unlink(missing_ok=True)
