"""Running the cell of a sweep that is running already. It shows that one, and starts no second."""

from labtrials.core.errors import SetupError
from labtrials.core.messages import Notice
from labtrials.core.options import Options
from labtrials.core.revisions import Revision
from labtrials.core.space import Space, identity
from labtrials.engine import batches, revisions
from labtrials.engine.following import read_state, running_revision
from labtrials.engine.revisions import Say
from labtrials.engine.state import later_edits
from labtrials.engine.study import Study, running_here
from labtrials.results.snapshot import Snapshot
from labtrials.sources.source import Source
from labtrials.storage.store import Store


def revision_to_attach_to(store: Store, source: Source, options: Options) -> int | None:
    """Each run of a cell without dimensions is a new trial, unless it was detached to be found again."""
    can_attach = source.tuner == "labtrials" and (options.detach or not source.single)
    return running_revision(store) if can_attach else None


def _what_differs(running: Snapshot, source: Source, space: Space, new: Revision, chooser: revisions.Chooser) -> str:
    if running.batch().phase == "idle" and running.running:
        return "to confirm or refit its trials"
    changed = chooser.changes_from(running.revision)
    if source.single:
        point = identity(next(space.points()))
        is_running = any((trial.code, identity(trial.point)) == (source.code, point) for trial in running.busy)
        changed += [] if is_running else ["the code"]
    changed += ["its ranges or limits"] if later_edits(new, running.revision) else []
    return f"and {revisions.listing(changed)} changed since it began" if changed else ""


def attached(
    store: Store, number: int, source: Source, space: Space, options: Options, new: Revision, say: Say
) -> Study:
    """`new` is the revision that the cell would start by itself."""
    running = read_state(store, number)
    chooser = revisions.Chooser(store, new, source, batches.forks(options), say)
    difference = _what_differs(running, source, space, new, chooser)
    if difference:
        raise SetupError(
            f"The sweep {store.name!r} is still running, {difference}. lt.load({store.name!r}) shows it, and its "
            "stop() ends it. Or use another name."
        )
    study = running_here(store.folder)
    if study is None:
        study = Study(Snapshot(running.revision, space), store.folders(number), store, source, options)
        study.follow()
    how = "It keeps the options that it began with: to change them, call its stop() and run the cell again."
    study.outbox.append(Notice(f"{store.name} is running already, so this shows it. {how}"))
    return study
