"""Whether the notebook still has the code and data that a sweep ran with. New runs compare with its own only then."""

import dataclasses
from collections.abc import Collection, Mapping

from labtrials.core.errors import SetupError
from labtrials.core.messages import Notice
from labtrials.core.options import Options
from labtrials.engine import input_paths, inputs, revisions
from labtrials.engine.batches import forks
from labtrials.engine.commands import Fingerprinted
from labtrials.engine.revisions import Say
from labtrials.engine.study import Study
from labtrials.sources.source import Source
from labtrials.storage.legacy.fingerprints import hasher_for
from labtrials.transfer.fingerprint import changes


def take_fingerprint(study: Study, say: Say) -> None:
    """For an unnamed sweep. Nothing stored depends on it, so it is read while the first trials run."""
    revision = study.state.revision
    if study.fingerprint is None and study.source and study.options and not revision.is_asked_from_outside:
        hasher = revisions.read(study.source, forks(study.options), say)
        study.fingerprint = hasher.parts
        if study.running:  # It may go on for long enough to be stored.
            study.send(Fingerprinted(hasher.parts))
        if not revision.single:
            study.named_files = inputs.Watcher(revision).states(input_paths.named_paths(hasher.texts))


def check_unchanged(
    study: Study,
    source: Source,
    options: Options,
    say: Say | None,
    but_for: Collection[str] = (),
    adds_to_the_ranking: bool = True,
) -> Mapping[str, str]:
    """Refuses a source that has changed, but for these variables. Returns its fingerprint."""
    if study.fingerprint is None:
        raise SetupError("This sweep was interrupted before its data had been read. Run its cell again.")
    revision = study.state.revision
    hasher = revisions.read(source, forks(options), say, hasher_for(revision))
    before = {part: digest for part, digest in study.fingerprint.items() if part not in map(repr, but_for)}
    revisions.refuse_vanished(before, hasher.parts, "run the sweep's cell again with resume")
    files = {} if revision.single else {**revision.files, **study.named_files}
    watcher = inputs.Watcher(dataclasses.replace(revision, files=files), study.state.trials)
    markers = [] if adds_to_the_ranking else [f"the file {path}" for path in watcher.new_markers()]
    changed = changes(before, hasher.parts) + [part for part in watcher.changes()[0] if part not in markers]
    if changed:
        raise SetupError(
            f"{revisions.listing(changed)} changed since this sweep ran, so new trials would not compare with its "
            "others. Run the sweep's cell again, which starts a new revision."
        )
    if markers:
        study.send(Notice(f"Unlike the sweep's trials, these runs will find {revisions.listing(markers)}."))
    for notice in revisions.blind_spots(hasher):
        study.send(notice)
    return hasher.parts
