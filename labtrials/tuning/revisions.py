"""Opening a study: a new one, the stored one that a sweep goes on with, or one to read."""

import atexit
import dataclasses
import functools
import os
import secrets
import shutil
import tempfile
import time
import uuid
from pathlib import Path

from labtrials.core.errors import SetupError
from labtrials.core.options import Options
from labtrials.core.records import Record
from labtrials.core.space import Space
from labtrials.sources.fingerprint import Fingerprint, changes, vanished
from labtrials.sources.source import Source
from labtrials.storage import codec
from labtrials.storage.store import Revision, Store
from labtrials.system.versions import library_versions
from labtrials.tuning.study import Study


@functools.cache
def _scratch(pid: int) -> Path:
    """Where this process's unnamed sweeps keep files. It is made only if a trial has one to keep."""
    folder = Path(tempfile.gettempdir(), f"labtrials-unnamed-{uuid.uuid4().hex}")
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == pid else None)
    return folder


def unnamed_folder() -> Path:
    return _scratch(os.getpid()) / uuid.uuid4().hex[:12]


def _code_changes(stored: Revision, new: Revision) -> list[str]:
    return [] if new.single else changes(stored.fingerprint, new.fingerprint)


def _goal_changes(stored: Revision, new: Revision) -> list[str]:
    same_metric = new.metric == stored.metric or (new.metric and new.metric == (stored.metric or stored.found_metric))
    found = ["the code"] * (stored.single != new.single)
    return found + ["the metric"] * (not same_metric) + ["the direction"] * (stored.maximize != new.maximize)


def open_study(source: Source, space: Space, options: Options) -> Study:
    """A named study comes back claimed."""
    revision = Revision(
        name=options.name,
        number=1,
        single=source.single,
        code=source.code,
        fingerprint=source.fingerprint(),
        seed=secrets.randbelow(2**31) if options.seed is None else options.seed,
        metric=options.metric,
        maximize=bool(options.maximize),
        space=space.describe(),
        axes=codec.encode_axes(space.axes),
        limits={name: getattr(options, name) for name in ("memory", "trial_timeout", "stall")},
        created=time.time(),
    )
    revision.limits["shrink"] = int(bool(options.shrink))
    if options.name is None:
        return Study(revision, space, [], unnamed_folder(), None, options, source)
    revision.versions = library_versions()
    archive = Store(options.store, options.name)
    archive.claim()
    try:
        return _continued(archive, revision, space, options, source)
    except BaseException:
        archive.release()
        raise


def refuse_vanished(before: Fingerprint, now: Fingerprint, otherwise: str) -> None:
    if gone := vanished(before, now):
        raise SetupError(
            f"This sweep ran with {listing(gone)}, now undefined. Run the earlier cells first, and it goes on. "
            f"If that is as it should be, {otherwise}."
        )


def _nothing_worked(records: list[Record]) -> bool:
    """The cause may have been outside the code, such as a missing file, and be mended by now."""
    statuses = {record.status for record in records}
    return "failed" in statuses and statuses.isdisjoint(("ok", "pruned"))


def _continued(archive: Store, revision: Revision, space: Space, options: Options, source: Source) -> Study:
    stored, records, note = next(reversed(archive.revisions()), None), [], ""
    if stored:
        code, goal = _code_changes(stored, revision), _goal_changes(stored, revision)
        if code and not options.resume:
            refuse_vanished(stored.fingerprint, revision.fingerprint, "add resume")
        changed = goal or (code and not options.resume)
        records = [] if changed else archive.records(stored.number)
        if changed or (not revision.single and _nothing_worked(records)):
            revision.number, records = stored.number + 1, []
            reason = f"{listing(code + goal)} changed" if changed else "all its trials failed"
            resume = ", and resume goes on with one despite a change" if changed and not goal else ""
            note = (
                f"Starting revision {revision.number} of {options.name}, because {reason}. "
                f"lt.load({options.name!r}, revision={stored.number}) reads the earlier one{resume}."
            )
        else:
            revision = dataclasses.replace(
                revision,
                number=stored.number,
                fingerprint=stored.fingerprint | revision.fingerprint,
                seed=stored.seed if options.seed is None else options.seed,
                found_metric=stored.found_metric,
                created=stored.created,
            )
            note = f"Resuming {options.name} although {listing(code)} changed." if code else ""
    study = Study(revision, space, records, _folder(archive, revision), archive, options, source)
    study.note(note)
    return study


def listing(parts: list[str]) -> str:
    parts = list(dict.fromkeys(parts))
    parts = parts if len(parts) <= 6 else [*parts[:5], f"{len(parts) - 5} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def _folder(archive: Store, revision: Revision) -> Path:
    return archive.folder / f"revision-{revision.number}"


def read_study(name: str, store: str, number: int | None) -> Study:
    archive = Store(store, name)
    revision = archive.revision(number)
    space = Space({}, codec.decode_axes(revision.axes))
    options = Options(name=name, store=store)
    return Study(revision, space, archive.records(revision.number), _folder(archive, revision), archive, options)
