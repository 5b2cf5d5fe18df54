"""Chooses the revision that a sweep goes on with, by comparing its code and data with what they were."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from labtrials.core.errors import SetupError
from labtrials.core.messages import Notice
from labtrials.core.revisions import Revision
from labtrials.core.trials import TrialRecord
from labtrials.engine import input_paths, inputs
from labtrials.engine.code_diff import changed_lines
from labtrials.sources.source import Source
from labtrials.storage.legacy.budgets import seconds_spent
from labtrials.storage.legacy.fingerprints import Format1Hasher, hasher_for
from labtrials.storage.legacy.scores import follows_other_rules
from labtrials.storage.store import Store
from labtrials.transfer.fingerprint import NOT_WHAT_RUNS, Hasher, changes, vanished

_ALL_FAILED = "all its trials failed"

Say = Callable[[str], object]
"""Gets a line now and then, while reading the data takes long."""


class Opened(NamedTuple):
    revision: Revision
    trials: list[TrialRecord]
    notices: list[Notice]


def listing(parts: list[str]) -> str:
    """Joins the distinct parts as "a, b and c", and cuts a long list short."""
    parts = list(dict.fromkeys(parts))
    if len(parts) > 6:
        parts = [*parts[:5], f"{len(parts) - 5} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def read(source: Source, forks: bool, report: Say | None, kind: type[Hasher] = Hasher) -> Hasher:
    """Fingerprints a source, and returns the hasher that holds the result."""
    hasher = kind(report)
    hasher.forks = forks
    source.fingerprint(hasher)
    return hasher


def blind_spots(hasher: Hasher) -> list[Notice]:
    """Returns a warning if the fingerprint had to leave out some values."""
    if not hasher.unreadable:
        return []
    parts = listing([f"{part} ({', '.join(kinds[:3])})" for part, kinds in hasher.unreadable.items()])
    if isinstance(hasher, Format1Hasher):
        text = (
            f"The release that stored this sweep could not compare {parts}. If that has changed since, use a new name."
        )
    else:
        text = f"labtrials cannot compare {parts}. If that changes, old scores will pass for new: use a new name then."
    return [Notice(text, warning=True)]


def refuse_vanished(before: Mapping[str, str], now: Mapping[str, str], otherwise: str) -> None:
    """Raises if a variable that the sweep ran with is now undefined, as after a restart of the kernel."""
    gone = vanished(before, now)
    if gone:
        raise SetupError(
            f"This sweep ran with {listing(gone)}, now undefined. Run the earlier cells first, and it goes on. "
            f"If that is as it should be, {otherwise}."
        )


def _metrics(revision: Revision, default: str | None = None) -> list[str | None]:
    return [objective.metric or default for objective in revision.objectives]


def _directions(revision: Revision) -> list[bool]:
    return [objective.maximize for objective in revision.objectives]


def _goal_changes(stored: Revision, new: Revision) -> list[str]:
    """Names the differences that even `resume` cannot bridge, since the scores would mean something else."""
    # Naming the metric that the sweep had found by itself changes nothing.
    same_metric = _metrics(new) in (_metrics(stored), _metrics(stored, stored.found_metric))
    is_inferred = not stored.objectives[0].metric and not new.objectives[0].metric
    is_inferred_alike = is_inferred and stored.scoring_rules == new.scoring_rules
    differing = {
        "the code": stored.single != new.single,
        "the metric": not same_metric,
        "the direction": _directions(stored) != _directions(new) and not is_inferred_alike,
        "repeats": stored.repeats != new.repeats and not new.single,
        "score_at": stored.score_at != new.score_at,
    }
    return [part for part, differs in differing.items() if differs]


def _nothing_worked(trials: list[TrialRecord]) -> bool:
    statuses = {trial.status for trial in trials if trial.purpose != "refit"}
    return "failed" in statuses and statuses.isdisjoint(("ok", "pruned"))


class Chooser:
    """Chooses among the revisions of a store. `new` is the revision that the sweep would be by itself."""

    def __init__(self, store: Store, new: Revision, source: Source, forks: bool, report: Say | None) -> None:
        self._stored = store.revisions()
        self._source = source
        self._read: Callable[..., Hasher] = functools.cache(functools.partial(read, source, forks, report))
        self._trials = functools.cache(store.trials)
        self._file_changes = functools.cache(self._compare_files)
        opened = self._stored[0].opened + 1 if self._stored else 1
        self._new = dataclasses.replace(new, fingerprint=self._read(Hasher).parts, opened=opened)

    def choose(self, resume: bool, seed_given: bool) -> Opened:
        revision, trials, notices = self._choose(resume, seed_given)
        if revision.single:
            return Opened(revision, trials, notices)
        return Opened(self._with_named_files(revision), trials, notices + blind_spots(self._read(Hasher)))

    def changes_from(self, stored: Revision) -> list[str]:
        return self._code_changes(stored) + _goal_changes(stored, self._new)

    def _choose(self, resume: bool, seed_given: bool) -> Opened:
        """Reopens the most recent revision that fits, or else starts the next one."""
        if not self._stored:
            return Opened(self._new, [], [])
        latest = self._stored[0]
        why_not_the_latest = _ALL_FAILED
        for stored in self._stored:
            is_resumed = resume and stored is latest
            if _goal_changes(stored, self._new):
                continue
            if self._code_changes(stored) and not is_resumed:
                continue
            obstacle = self._obstacle(stored)
            if obstacle is None:
                return self._reopen(stored, seed_given)
            if stored is latest:
                why_not_the_latest = obstacle
            if is_resumed and obstacle == _ALL_FAILED:
                break  # The user asked for the latest one, and would not expect an older one's trials.
        return self._start_next(resume, why_not_the_latest)

    def _obstacle(self, stored: Revision) -> str | None:
        """Says why a revision's trials cannot be kept although its goal and code fit, or returns None."""
        trials = self._trials(stored.number)
        if follows_other_rules(stored, trials):
            return "this release scores its trials by other rules"
        if self._source.disowns(trials):
            return "the study does not have its stored trials"
        if not self._new.single and _nothing_worked(trials):
            return _ALL_FAILED  # The cause may have been outside the code, such as a missing file, and be mended.
        return None

    def _reopen(self, stored: Revision, seed_given: bool) -> Opened:
        name = self._new.name
        code_changes = self._code_changes(stored)
        if stored is not self._stored[0]:
            had = "goal" if self._new.single else "code and data"
            text = f"Going back to revision {stored.number} of {name}, which had this {had}."
        elif code_changes:
            text = f"Resuming {name} although {listing(code_changes)} changed."
        else:
            text = ""
        notices = [Notice(text)]
        if stored.fingerprint_format == 1 and not stored.single:
            notices += blind_spots(self._as_it_was_read(stored))
        return Opened(self._continued(stored, seed_given), self._trials(stored.number), notices)

    def _start_next(self, resume: bool, reason_if_unchanged: str) -> Opened:
        """Starts a revision, with a notice of why the latest one ends and how to get back to it."""
        new, latest = self._new, self._stored[0]
        code_changes = self._code_changes(latest)
        goal_changes = _goal_changes(latest, new)
        is_edited = bool(code_changes) and not resume
        if is_edited:
            refuse_vanished(latest.fingerprint, self._as_it_was_read(latest).parts, "add resume")

        reason, lines, way_back = reason_if_unchanged, "", ""
        if goal_changes or is_edited:
            reason = f"{listing(code_changes + goal_changes)} changed"
            if "the code" in code_changes:
                lines = changed_lines(latest, new)
            if goal_changes:
                way_back = " To go on with that, put the option back."
            else:
                way_back = " To go on with that, undo the change, or add resume to keep its trials despite it."
        number = max(stored.number for stored in self._stored) + 1
        text = (
            f"Starting revision {number} of {new.name}, because {reason}.{lines} "
            f"lt.load({new.name!r}, revision={latest.number}) reads the earlier one.{way_back}"
        )
        return Opened(dataclasses.replace(new, number=number), [], [Notice(text)])

    def _continued(self, stored: Revision, seed_given: bool) -> Revision:
        """Returns today's revision under the stored one's number, with what that one has found out."""
        new = self._new
        earlier_parts = stored.fingerprint if stored.fingerprint_format == new.fingerprint_format else {}
        running = {part: digest for part, digest in new.fingerprint.items() if digest != NOT_WHAT_RUNS}
        return dataclasses.replace(
            new,
            number=stored.number,
            fingerprint={**new.fingerprint, **earlier_parts, **running},
            files={} if new.single else self._file_changes(stored)[1],
            opened_files=stored.opened_files,
            outputs=stored.outputs,
            shared_files=() if self._code_changes(stored) else stored.shared_files,
            seed=new.seed if seed_given else stored.seed,
            found_metric=stored.found_metric,
            metric_reason=stored.metric_reason,
            objectives=new.objectives if new.objectives[0].metric or not stored.found_metric else stored.objectives,
            created=stored.created,
            spent=stored.spent or seconds_spent(self._trials(stored.number)),
            suggested=stored.suggested,
            learnt_from=stored.learnt_from,
        )

    def _as_it_was_read(self, stored: Revision) -> Hasher:
        """Fingerprints today's source in the format of a stored revision."""
        return self._read(hasher_for(stored))

    def _code_changes(self, stored: Revision) -> list[str]:
        """Names the code, variables and files that differ from a stored revision's."""
        if self._new.single:
            return []
        changed_parts = changes(stored.fingerprint, self._as_it_was_read(stored).parts)
        changed_files, _ = self._file_changes(stored)
        return changed_parts + changed_files

    def _compare_files(self, stored: Revision) -> tuple[list[str], inputs.States]:
        trials = self._trials(stored.number) if stored.files else ()
        return inputs.Watcher(stored, trials).changes()

    def _with_named_files(self, revision: Revision) -> Revision:
        """Adds the states of the files that the code names. It reuses the digests of the latest revision."""
        if not self._stored:
            known = revision.files
        elif revision.files:
            known = self._stored[0].files
        else:
            _, states = self._file_changes(self._stored[0])
            known = {path: state for path, state in states.items() if ":" in state}  # Only these have a digest.
        named = [path for path in input_paths.named_paths(self._read(Hasher).texts) if path not in revision.files]
        watcher = inputs.Watcher(dataclasses.replace(revision, files=known))
        return dataclasses.replace(revision, files={**watcher.states(named), **revision.files})
