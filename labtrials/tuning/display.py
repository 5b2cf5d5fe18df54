"""A trial's parameters as people read them."""

from typing import Any

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.records import TrialRecord
from labtrials.tuning.snapshot import Snapshot


def dimension_of(state: Snapshot, name: str) -> Dimension | None:
    return state.space.axes[name].dimension if name in state.space.axes else state.revision.suggested.get(name)


def _is_inactive(state: Snapshot, trial: TrialRecord, name: str) -> bool:
    if name in state.space.axes:
        return name not in trial.point
    return name in state.revision.suggested and name not in trial.run.suggested and trial.origin is None


def shown_params(state: Snapshot, trial: TrialRecord) -> dict[str, Any]:
    """An option goes by its label. One whose condition does not hold is left out, so None is always an option."""
    shown = {}
    for name, value in trial.params.items():
        if value is None and _is_inactive(state, trial, name):
            continue
        dimension = trial.run.ranges.get(name, dimension_of(state, name))
        label = dimension.option_of(value).label if isinstance(dimension, Choice) and dimension.contains(value) else ""
        shown[name] = label if label and label != str(value) else value
    return shown
