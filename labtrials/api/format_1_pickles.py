"""Stand-ins for the classes in a `Sweep` or `Trial` that was kept as an artifact of format 1, under their old names."""

import dataclasses
from pathlib import Path
from typing import Any

from labtrials.core import curves, trials
from labtrials.core.space import Space
from labtrials.engine import study
from labtrials.results.snapshot import Snapshot
from labtrials.storage import format_1
from labtrials.storage.folders import Folders
from labtrials.storage.store import Store


class _Fields:
    """pickle fills in its attributes."""


class Options(_Fields): ...


class Revision(_Fields): ...


class Record(_Fields): ...


class Detail(_Fields): ...


class Archive(_Fields):
    def _detail(self, revision: int, number: int) -> curves.Detail:
        return Store(vars(self)["store"], vars(self)["name"]).detail(revision, number)


def _trial(fields: dict[str, Any]) -> trials.TrialRecord:
    bulk, leak = fields["bulk"], fields["leak"]
    content: curves.Detail | curves.StoredDetail = curves.StoredDetail(bulk)
    if isinstance(bulk, Detail):
        content = dataclasses.replace(curves.Detail(**vars(bulk)), displays=tuple(vars(bulk)["displays"]))
    nested = {"leak": leak and vars(leak), "attempts": [*map(vars, fields["attempts"])]}
    return format_1.trial(fields | nested, content, (), 0)


def Study(revision: Revision, space: Space, trials: list[Record], folder: Path, *_: object) -> study.Study:
    state = Snapshot(format_1.revision(vars(revision)), space).with_trials(_trial(vars(each)) for each in trials)
    return study.Study(state, Folders(folder))
