"""Which revisions were scored by earlier rules in a way that today's would not repeat."""

import sys
from collections.abc import Iterable

from labtrials.core.measurements import SCORING_RULES
from labtrials.core.revisions import Revision
from labtrials.core.trials import TrialRecord
from labtrials.integrations import registry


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
        if revision.repeats > 1 and revision.tuner != "sklearn" and _may_have_lacked_seeds(revision):
            return True
    return False


def _may_have_lacked_seeds(revision: Revision) -> bool:
    """Its later repeats did not give their seeds to the libraries that have a default one."""
    packages = (library.name.partition(".")[0] for library in registry.ALL if library.has_default_seed)
    return any(package in sys.modules or package in revision.code for package in packages)
