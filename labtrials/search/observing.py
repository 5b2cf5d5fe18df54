"""From a finished trial to what the search hears of it."""

from labtrials.core.trials import BAD, TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives
from labtrials.search import constraint_values
from labtrials.search.history import Bound, History, Observation


def empty_history(state: Snapshot) -> History:
    return History(len(state.revision.objectives), constraint_values.bounds(state.revision))


def note_limits(history: History, observation: Observation, state: Snapshot, trial: TrialRecord) -> None:
    """A cap is modelled only once it has been hit, so that until then measurements cannot change a seeded sweep."""
    observation.constraint_values = constraint_values.constraint_values(trial, state.revision)
    if hit := constraint_values.cap_hit(trial.run):
        history.bounds[hit[0]] = Bound(hit[1], is_fatal=True)
    if trial.status != "ok":
        observation.outcome = (
            "over" if constraint_values.is_explained(trial.run) else "bad" if trial.status in BAD else "pruned"
        )
        observation.keeps_limits = not state.revision.require
        return
    broken = constraints.broken(trial, state.revision)
    observation.keeps_limits = not broken
    observation.outcome = "ok" if all(str(limit) in observation.constraint_values for limit in broken) else "bad"


def note_losses(observation: Observation, state: Snapshot, trial: TrialRecord) -> None:
    """Of a trial that is scored. The objective that pruning goes by comes first."""
    losses = [*state.losses(trial)]
    observation.loss = losses.pop(objectives.leading(state.revision))
    observation.others = tuple(losses)
