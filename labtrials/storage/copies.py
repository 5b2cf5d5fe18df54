"""A sweep as plain data, for a pickle. It has the store's own form, so it names none of our classes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from labtrials.core.curves import Detail, StoredDetail
from labtrials.core.errors import StoreError
from labtrials.core.revisions import Revision
from labtrials.core.trials import Run, TrialRecord
from labtrials.storage import codec
from labtrials.storage.folders import Folders
from labtrials.storage.store import Store
from labtrials.storage.tables import FORMAT


def _detail(run: Run) -> tuple[str, bytes] | None:
    """One that has only ever been in the store stays there."""
    return codec.encode_detail(run.detail) if run.has_its_detail_in_memory else None


def encode_trial(trial: TrialRecord) -> dict[str, Any]:
    runs = trial.all_runs
    encoded = {"trial": codec.TRIAL.encode(trial), "runs": list(map(codec.RUN.encode, runs))}
    return encoded | {"details": list(map(_detail, runs))}


def encode_sweep(revision: Revision, trials: Iterable[TrialRecord], folders: Folders) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "revision": codec.REVISION.encode(revision),
        "trials": list(map(encode_trial, trials)),
        "folder": str(folders.root),
    }


def decode_sweep(encoded: dict[str, Any]) -> tuple[Revision, list[TrialRecord], Folders]:
    if encoded["format"] > FORMAT:
        raise StoreError("This sweep was pickled by a newer release. Upgrade labtrials.")
    revision, folder = codec.REVISION.decode(encoded["revision"]), Path(encoded["folder"])
    store = Store(folder.parents[1], revision.name or folder.parent.name)

    def content(number: int, position: int, detail: tuple[str, bytes] | None) -> Detail | StoredDetail:
        if detail is None:
            return store.lazy_detail(revision.number, number, position)
        return codec.decode_detail(*detail)

    trials = []
    for one in encoded["trials"]:
        contents = [content(one["trial"]["number"], *pair) for pair in enumerate(one["details"])]
        trials.append(codec.decode_trial(one["trial"], one["runs"], contents))
    return revision, trials, Folders(folder)
