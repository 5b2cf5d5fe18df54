"""Stand-ins for the classes in a `Sweep` or `Trial` that an earlier release pickled, under their old names."""

import dataclasses
from pathlib import Path
from typing import Any

import labtrials
from labtrials.core import curves
from labtrials.core.space import Space
from labtrials.storage import codec
from labtrials.storage.codec import Json
from labtrials.storage.folders import Folders
from labtrials.storage.legacy import format_1, format_2

_NOT_STORED = ("live", "content", "current", "run", "bulk")


class _Fields:
    """pickle fills in the attributes."""


Options = Revision = Record = Run = TrialRecord = Confirmation = Snapshot = _Fields


class Archive:
    def _detail(self, revision: int, number: int) -> None:
        """A pickle of format 1 refers to this method for what had not been read from the store."""


def _as_stored(key: str, value: Any) -> Any:
    """An attribute in the form that the store of its release gave it."""
    if key == "axes":
        return {name: codec.encode_axis(axis) for name, axis in value.items()}
    if key in ("ranges", "suggested") and isinstance(value, dict):
        return {name: codec.encode_dimension(dimension) for name, dimension in value.items()}
    if key == "measurements":
        return {name: _json(measurement) for name, measurement in value.items()}
    if key in ("objectives", "require", "runs", "attempts"):
        return list(map(_json, value))
    return _json(value) if isinstance(value, _Fields) or dataclasses.is_dataclass(value) else value


def _json(record: Any) -> Json:
    return {key: _as_stored(key, value) for key, value in vars(record).items() if key not in _NOT_STORED}


def _detail(content: Any) -> tuple[str, bytes] | None:
    if isinstance(content, curves.StoredDetail):
        content = vars(content).get("detail")
    return codec.encode_detail(content) if isinstance(content, curves.Detail) else None


def _restored(revision: Json, space: Space, trials: list[tuple[Json, list[Any]]], folder: Path) -> Any:
    """The revision and the trials are in format 2. Each trial comes with the contents of its runs."""
    encoded, objects = [], {}
    for stored, contents in trials:
        trial, runs = format_2.trial(stored, revision)
        runs = [{key: value for key, value in run.items() if key != "leak" or value} for run in runs]
        details = [*map(_detail, contents), *[None] * (len(runs) - len(contents))]
        encoded.append({"trial": trial, "runs": runs, "details": details})
        objects[trial["number"]] = space.objects(trial["point"], stored["runs"][-1]["params"])
    sweep = {"format": 3, "revision": format_2.revision(revision), "trials": encoded, "folder": str(folder)}
    return labtrials._restore("study", sweep, objects)


def study_of_format_1(revision: Any, space: Space, records: list[Any], folder: Path, *_: object) -> Any:
    trials = []
    for record in records:
        trial = format_1.trial(_json(record), [], 0)
        trials.append((trial, [record.bulk] * len(trial["runs"])))
    old = vars(revision)  # Its axes were kept in their stored form.
    return _restored(format_1.revision(old), space, trials, folder)


def study_of_format_2(state: Any, folders: Folders) -> Any:
    trials = [(_json(trial), [run.content for run in trial.runs]) for trial in state.trials]
    return _restored(_json(state.revision), state.space, trials, folders.root)
