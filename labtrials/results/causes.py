"""Failed trials, in a group for each cause."""

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple

from labtrials.core.trials import BAD, TrialRecord

_NUMBER = re.compile(r"(?<![A-Za-z_])-?(?:0x[0-9a-f]+|\d+\.?\d*(?:e[-+]?\d+)?)")
_FRAME = re.compile(r'^  (Cell In\[\d+\]|File "[^"\n]*"), line (\d+)', re.MULTILINE)
_LIBRARY = re.compile(r"-packages|[/\\][Ll]ib[/\\]|<frozen|[/\\]labtrials[/\\]")
_LONGEST_MESSAGE = 300


class Group(NamedTuple):
    cause: str
    trials: list[TrialRecord]


def _message(record: TrialRecord) -> str:
    """Of the exception, if it raised one."""
    kind, headline = (record.cause or "").partition(" in ")[0], (record.error or "").partition("\n")[0]
    return headline.partition(f": {kind}: ")[2][:_LONGEST_MESSAGE] if kind else ""


def _place(record: TrialRecord) -> str:
    """The innermost line of the user's code. A stack lists the innermost first, and the main thread's comes last."""
    frames = _FRAME.findall((record.error or "").rpartition("most recent call first")[2])
    return next((f"{file}, line {line}" for file, line in frames if not _LIBRARY.search(file)), "")


def _in_words(record: TrialRecord, message: str) -> str:
    if record.status in ("timeout", "stalled"):
        return f"{record.status} in {place}" if (place := _place(record)) else record.status
    if record.status == "oom" and record.run.leak:
        return "oom: its memory grew with each step"
    return ": ".join(dict.fromkeys(filter(None, [record.status, record.cause, message])))


def key_of(record: TrialRecord) -> str:
    """Messages that differ only in their numbers have one cause."""
    return _in_words(record, _NUMBER.sub("…", _message(record)))


def groups_of(records: Iterable[TrialRecord]) -> list[Group]:
    """The commonest first."""
    by_key = collections.defaultdict(list)
    for record in records:
        if record.status in BAD and record.purpose != "refit":
            by_key[key_of(record)].append(record)
    groups = (Group(_in_words(trials[0], _message(trials[0])), trials) for trials in by_key.values())
    return sorted(groups, key=lambda group: -len(group.trials))
