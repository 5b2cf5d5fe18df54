"""All the findings, as sentences."""

import weakref

from labtrials.analysis.advice import curves, failures, parameters, progress
from labtrials.results.snapshot import Snapshot

_FINDERS = (
    parameters.unread,
    failures.shared_causes,
    parameters.effects_on_the_score,
    curves.length_of_training,
    progress.more_trials,
    progress.lead_within_noise,
)
_known: "weakref.WeakKeyDictionary[Snapshot, tuple[str, ...]]" = weakref.WeakKeyDictionary()


def advice(state: Snapshot) -> tuple[str, ...]:
    """Every view asks for these, so they are worked out once for each snapshot."""
    if state not in _known:
        finders = () if state.revision.single or not state.done else _FINDERS
        _known[state] = tuple(sentence for find in finders for sentence in find(state))
    return _known[state]
