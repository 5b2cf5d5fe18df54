"""The small artifacts of trials that are outranked. They stay, since a blend needs every trial's predictions."""

import contextlib
import shutil
from pathlib import Path

from labtrials.core.trials import TrialRecord
from labtrials.core.units import MB
from labtrials.results.snapshot import Snapshot
from labtrials.storage.folders import Folders
from labtrials.transfer import artifacts
from labtrials.worker.checkpoints import END_STATE

LARGEST, MOST_IN_ALL = 5 * MB, 200 * MB
_ROOM_MADE = 0.1
"""Once the bound is reached, this share of it is freed, so that the trials are not ranked anew for each one."""
_MARK = ".outranked"


def folders_of(trial: TrialRecord, folders: Folders) -> list[Path]:
    found = (folders.artifacts(trial.number, run.repeat) for run in trial.current)
    return [folder for folder in found if folder.exists()]


class SmallArtifacts:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._sizes: dict[int, int] = {}
        self._total = 0

    def are_all_that_is_left(self, trial: TrialRecord) -> bool:
        """Then it cannot stand in for another trial that has all of its own."""
        return any((folder / _MARK).exists() for folder in folders_of(trial, self._folders))

    def keep_only_those(self, state: Snapshot, trial: TrialRecord) -> None:
        """A trial that has failed or been stopped keeps none."""
        folders = folders_of(trial, self._folders) if trial.status == "ok" else []
        sizes = {(folder, name): artifacts.size(folder, name) for folder in folders for name in artifacts.names(folder)}
        large = {name for (_, name), size in sizes.items() if size > LARGEST}
        left = sum(size for (_, name), size in sizes.items() if name not in large)
        if not left:
            self._drop(trial)
            return
        for folder in folders:
            shutil.rmtree(folder / END_STATE, ignore_errors=True)
        for folder, name in sizes:
            if name in large:
                with contextlib.suppress(OSError):
                    artifacts.remove(folder, name)
                    (folder / _MARK).touch()
        self._total += left - self._sizes.get(trial.number, 0)
        self._sizes[trial.number] = left
        if self._total > MOST_IN_ALL:
            self._make_room(state)

    def _drop(self, trial: TrialRecord) -> None:
        self._total -= self._sizes.pop(trial.number, 0)
        for folder in folders_of(trial, self._folders):
            shutil.rmtree(folder, ignore_errors=True)

    def _make_room(self, state: Snapshot) -> None:
        """The worst trials lose theirs first."""
        trials = list(filter(None, map(state.trial, self._sizes)))
        for trial in reversed(dict.fromkeys([*state.ranked(trials), *trials])):
            if self._total <= MOST_IN_ALL * (1 - _ROOM_MADE):
                return
            self._drop(trial)
