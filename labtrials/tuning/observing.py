"""From a finished trial to what the search hears of it."""

from labtrials.core.records import BAD, TrialRecord
from labtrials.search.history import Ceiling, History, Observation
from labtrials.tuning import feasibility, objectives, readings
from labtrials.tuning.snapshot import Snapshot


def empty_history(state: Snapshot) -> History:
    return History(len(state.revision.objectives), readings.ceilings(state.revision))


def note_limits(history: History, observation: Observation, state: Snapshot, trial: TrialRecord) -> None:
    """A cap is modelled only once it has been hit, so that until then measurements cannot change a seeded sweep."""
    observation.readings = readings.readings(trial, state.revision)
    if hit := readings.cap_hit(trial.run):
        history.ceilings[hit[0]] = Ceiling(hit[1], is_fatal=True)
    if trial.status != "ok":
        observation.outcome = "over" if readings.is_explained(trial.run) else "bad" if trial.status in BAD else "pruned"
        observation.keeps_limits = not state.revision.require
        return
    broken = feasibility.broken(trial, state.revision)
    observation.keeps_limits = not broken
    observation.outcome = "ok" if all(str(limit) in observation.readings for limit in broken) else "bad"


def note_losses(observation: Observation, state: Snapshot, trial: TrialRecord) -> None:
    """Of a trial that is scored. The objective that pruning goes by comes first."""
    losses = [*state.losses(trial)]
    observation.loss = losses.pop(objectives.leading(state.revision))
    observation.others = tuple(losses)
