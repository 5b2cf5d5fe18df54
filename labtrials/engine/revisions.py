"""Which revision a sweep goes on with, and how its code and data are compared with what they were."""

import dataclasses
import difflib
import functools
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from labtrials.core.errors import SetupError
from labtrials.core.measurements import SCORING_RULES
from labtrials.core.messages import Notice
from labtrials.core.revisions import Revision
from labtrials.core.trials import TrialRecord
from labtrials.core.units import count_of
from labtrials.engine import inputs
from labtrials.integrations import registry
from labtrials.sources.source import Source
from labtrials.storage.store import Store
from labtrials.transfer.fingerprint import NOT_WHAT_RUNS, Hasher, changes, vanished
from labtrials.transfer.format_1_fingerprint import Format1Hasher

_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")

Say = Callable[[str], object]
"""Gets a line now and then, while reading the data takes long."""


class Opened(NamedTuple):
    revision: Revision
    trials: list[TrialRecord]
    notices: list[Notice]


def listing(parts: list[str]) -> str:
    parts = list(dict.fromkeys(parts))
    parts = parts if len(parts) <= 6 else [*parts[:5], f"{len(parts) - 5} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def read(source: Source, forks: bool, report: Say | None, kind: type[Hasher] = Hasher) -> Hasher:
    hasher = kind(report)
    hasher.forks = forks
    source.fingerprint(hasher)
    return hasher


def blind_spots(hasher: Hasher) -> list[Notice]:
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
    if gone := vanished(before, now):
        raise SetupError(
            f"This sweep ran with {listing(gone)}, now undefined. Run the earlier cells first, and it goes on. "
            f"If that is as it should be, {otherwise}."
        )


def changed_lines(before: Revision, now: Revision) -> str:
    """A sentence on the first edit that counts, numbered as in the editor's margin."""

    def lines(code: str) -> list[tuple[int, str]]:
        bare = (_COMMENT.sub(r"\1", line).strip() for line in code.splitlines())
        numbered = enumerate(bare, 1 if now.home else 2)
        return [
            (number, line) for number, line in numbered if line and not _declares(line, {*before.space, *now.space})
        ]

    old, new = lines(before.code), lines(now.code)
    squeezed = [["".join(line.split()) for _, line in each] for each in (old, new)]
    matcher = difflib.SequenceMatcher(None, squeezed[0], squeezed[1])
    edits = [each for each in matcher.get_opcodes() if each[0] != "equal"]
    if not edits:
        return ""
    kind, was, _, at, _ = edits[0]
    more = f", and {count_of(len(edits) - 1, 'more place')} differ" + "s" * (len(edits) == 2) if len(edits) > 1 else ""
    if kind == "delete":
        return f" The line `{old[was][1]:.100}` is gone{more}."
    previous = f", and was `{old[was][1]:.100}`" if kind == "replace" else ""
    return f" Line {new[at][0]} is now `{new[at][1]:.100}`{previous}{more}."


def _declares(line: str, parameters: Collection[str]) -> bool:
    """A range can be edited without a new revision."""
    name, equals, rest = line.partition("=")
    return bool(equals) and name.strip() in parameters and bool(re.search(r"(choice|uniform|integer|hp\.\w+)\(", rest))


def _goal_changes(stored: Revision, new: Revision) -> list[str]:
    def metrics(revision: Revision, otherwise: str | None) -> list[str | None]:
        return [each.metric or otherwise for each in revision.objectives]

    same_metric = metrics(new, None) in (metrics(stored, None), metrics(stored, stored.found_metric))
    same_direction = [each.maximize for each in stored.objectives] == [each.maximize for each in new.objectives]
    is_inferred = not stored.objectives[0].metric and not new.objectives[0].metric
    same_direction = same_direction or (is_inferred and stored.scoring_rules == new.scoring_rules)
    differing = {
        "the code": stored.single != new.single,
        "the metric": not same_metric,
        "the direction": not same_direction,
        "repeats": stored.repeats != new.repeats and not new.single,
        "score_at": stored.score_at != new.score_at,
    }
    return [part for part, differs in differing.items() if differs]


def follows_other_rules(revision: Revision, trials: Iterable[TrialRecord]) -> bool:
    """Whether its scores may differ from those that today's rules would give. The user's own numbers do not."""
    if revision.scoring_rules == SCORING_RULES:
        return False
    for trial in (trial for trial in trials if trial.scores):
        run = trial.run
        metrics = [trial.metric or "", *revision.other_metrics]
        is_bare = run.value == trial.score  # Format 1 did not note where a score came from.
        returned = run.returned.keys() | (run.value.keys() if isinstance(run.value, dict) else set())
        is_own = all(name in returned or name not in run.logged or (name == "score" and is_bare) for name in metrics)
        is_inferred = not revision.objectives[0].metric and trial.metric != "score"
        if not is_own or (is_inferred and (trial.metric != "loss" or len(run.returned) > 1)):
            return True
        if revision.repeats > 1 and revision.home != "labtrials:SearchCV" and _may_have_lacked_seeds(revision):
            return True
    return False


def _may_have_lacked_seeds(revision: Revision) -> bool:
    """Its later repeats did not give their seeds to the libraries that have a default one."""
    packages = (library.name.partition(".")[0] for library in registry.ALL if library.has_default_seed)
    return any(package in sys.modules or package in revision.code for package in packages)


def _nothing_worked(trials: list[TrialRecord]) -> bool:
    """The cause may have been outside the code, such as a missing file, and be mended by now."""
    statuses = {trial.status for trial in trials}
    return "failed" in statuses and statuses.isdisjoint(("ok", "pruned"))


class Chooser:
    """For a store that has been claimed. `new` is the revision that the sweep would be by itself."""

    def __init__(self, store: Store, new: Revision, source: Source, forks: bool, report: Say | None) -> None:
        self._store, self._stored = store, store.revisions()
        self._read = functools.cache(functools.partial(read, source, forks, report))
        self._trials = functools.cache(store.trials)
        self._file_changes = functools.cache(self._compare_files)
        opened = self._stored[0].opened + 1 if self._stored else 1
        self._new = dataclasses.replace(new, fingerprint=self._read(Hasher).parts, opened=opened)

    def _as_it_was_read(self, stored: Revision) -> Hasher:
        return self._read(Format1Hasher if stored.fingerprint_format == 1 else Hasher)

    def _code_changes(self, stored: Revision) -> list[str]:
        if self._new.single:
            return []
        return changes(stored.fingerprint, self._as_it_was_read(stored).parts) + self._file_changes(stored)[0]

    def _compare_files(self, stored: Revision) -> tuple[list[str], inputs.States]:
        return inputs.Watcher(stored, self._trials(stored.number) if stored.files else ()).changes()

    def _with_files(self, revision: Revision) -> Revision:
        """Those that its code names. What the latest revision has read need not be read again."""
        if revision.single:
            return revision
        earlier = dataclasses.replace(self._stored[0], outputs=()) if self._stored else revision
        if self._stored and not revision.files:
            known = self._file_changes(self._stored[0])[1]
            earlier = dataclasses.replace(earlier, files={path: each for path, each in known.items() if ":" in each})
        named = [path for path in inputs.named_paths(self._read(Hasher).texts) if path not in revision.files]
        watcher = inputs.Watcher(dataclasses.replace(earlier, outputs=revision.outputs))
        return dataclasses.replace(revision, files={**watcher.states(named), **revision.files})

    def choose(self, resume: bool, seed_given: bool) -> Opened:
        opened = self._choose(resume, seed_given)
        opened = opened._replace(revision=self._with_files(opened.revision))
        return opened._replace(notices=opened.notices + ([] if self._new.single else blind_spots(self._read(Hasher))))

    def _choose(self, resume: bool, seed_given: bool) -> Opened:
        new, name = self._new, self._new.name
        if not self._stored:
            return Opened(new, [], [])
        latest, outdated = self._stored[0], False
        for stored in (each for each in self._stored if not _goal_changes(each, new)):
            code = self._code_changes(stored)
            if code and not (resume and stored is latest):
                continue
            trials = self._trials(stored.number)
            if follows_other_rules(stored, trials):
                outdated = outdated or stored is latest
                continue
            if new.single or not _nothing_worked(trials):
                text = f"Resuming {name} although {listing(code)} changed." if code else ""
                if stored is not latest:
                    had = "goal" if new.single else "code and data"
                    text = f"Going back to revision {stored.number} of {name}, which had this {had}."
                return Opened(self._continued(stored, seed_given), trials, [Notice(text), *self._doubts(stored)])
            if stored is latest and resume:
                break
        code, goal = self._code_changes(latest), _goal_changes(latest, new)
        if code and not resume:
            refuse_vanished(latest.fingerprint, self._as_it_was_read(latest).parts, "add resume")
        changed, number = goal or (code and not resume), max(each.number for each in self._stored) + 1
        reason = f"{listing(code + goal)} changed" if changed else "all its trials failed"
        reason = "this release scores its trials by other rules" if outdated and not changed else reason
        lines = changed_lines(latest, new) if changed and "the code" in code else ""
        way_back = "put the option back" if goal else "undo the change, or add resume to keep its trials despite it"
        text = (
            f"Starting revision {number} of {name}, because {reason}.{lines} "
            f"lt.load({name!r}, revision={latest.number}) reads the earlier one."
        )
        text += f" To go on with that, {way_back}." if changed else ""
        return Opened(dataclasses.replace(new, number=number), [], [Notice(text)])

    def _doubts(self, stored: Revision) -> list[Notice]:
        return blind_spots(self._as_it_was_read(stored)) if stored.fingerprint_format == 1 and not stored.single else []

    def _continued(self, stored: Revision, seed_given: bool) -> Revision:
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
            suggested=stored.suggested,
            confirmation=stored.confirmation,
            learnt_from=stored.learnt_from,
        )
