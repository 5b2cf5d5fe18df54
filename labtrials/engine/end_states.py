"""What a finished trial has left to train further from, and handing that to the trial that does so."""

import os
import shutil
from pathlib import Path

from labtrials.core.resuming import is_a_cut_off_extension
from labtrials.core.trials import TrialRecord
from labtrials.sources.outcome import OUTCOME
from labtrials.storage.folders import Folders
from labtrials.worker.checkpoints import END_STATE, KEPT, WEIGHT_NOTES


def _has_own_files(folder: Path) -> bool:
    return any(path.is_file() and not path.name.startswith(OUTCOME) for path in folder.rglob("*"))


def has_its_state(folders: Folders, trial: TrialRecord) -> bool:
    """Whether each of its repeats has left the state of a library's fit, or files that may be a loop's checkpoint."""
    for run in trial.current:
        has_a_fit = (folders.artifacts(trial.number, run.repeat) / END_STATE).exists()
        has_a_fit |= is_a_cut_off_extension(trial) and any(folders.checkpoints(trial.number, run.repeat).glob("fit-*"))
        was_tracked = any(measurement.tracked for measurement in run.measurements.values())
        if not has_a_fit and (was_tracked or not _has_own_files(folders.files(trial.number, run.repeat))):
            return False
    return True


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def hand_down(folders: Folders, trial: TrialRecord, number: int) -> None:
    """A trial's own files are copied, since a loop writes over its checkpoint. Ours are never changed."""
    for run in trial.current:
        files, artifacts = folders.files(trial.number, run.repeat), folders.artifacts(trial.number, run.repeat)
        notes, checkpoints = (
            folders.checkpoints(trial.number, run.repeat) / WEIGHT_NOTES,
            folders.checkpoints(number, run.repeat),
        )
        if files.exists():
            shutil.copytree(files, folders.files(number, run.repeat), symlinks=True)
        if is_a_cut_off_extension(trial) and notes.parent.exists():
            unfinished = shutil.ignore_patterns(WEIGHT_NOTES, "*.partial")
            shutil.copytree(notes.parent, checkpoints, ignore=unfinished, copy_function=_link_or_copy)
        elif (artifacts / END_STATE).exists():
            shutil.copytree(artifacts / END_STATE, checkpoints, copy_function=_link_or_copy)
            shutil.copytree(
                artifacts, checkpoints / KEPT, ignore=shutil.ignore_patterns(END_STATE), copy_function=_link_or_copy
            )
        if notes.exists():
            checkpoints.mkdir(parents=True, exist_ok=True)
            shutil.copy(notes, checkpoints)
