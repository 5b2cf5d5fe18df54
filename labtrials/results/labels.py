"""A trial's parameters as people read them."""

import contextlib
from typing import Any

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.trials import TrialRecord
from labtrials.results.snapshot import Snapshot

_WORDS = {"None": None, "True": True, "False": False}


def dimension_of(state: Snapshot, name: str) -> Dimension | None:
    return state.space.axes[name].dimension if name in state.space.axes else state.revision.suggested.get(name)


def _is_inactive(state: Snapshot, trial: TrialRecord, name: str) -> bool:
    if name in state.space.axes:
        return name not in trial.point
    return name in state.revision.suggested and name not in trial.run.suggested and trial.origin is None


def _has_a_twin(choice: Choice, key: Any) -> bool:
    """An option that would be written the same way, as 1 for 1.0, or None for "None"."""
    if type(key) is float:
        return key.is_integer() and choice.contains(int(key)) and type(choice.key_for(int(key))) is int
    if type(key) is str:
        with contextlib.suppress(ValueError):
            twin = _WORDS[key] if key in _WORDS else int(key) if key.lstrip("-").isdecimal() else float(key)
            return choice.contains(twin) and str(twin) == key
    return False


def label_in(choice: Choice, key: Any) -> str:
    label = choice.option_of(key).label
    return repr(key) if label == str(key) and _has_a_twin(choice, key) else label


def shown_params(state: Snapshot, trial: TrialRecord) -> dict[str, Any]:
    """An option goes by its label. One whose condition does not hold is left out, so None is always an option."""
    shown = {}
    for name, value in trial.params.items():
        if value is None and _is_inactive(state, trial, name):
            continue
        dimension = trial.run.ranges.get(name, dimension_of(state, name))
        shown[name] = value
        if isinstance(dimension, Choice) and dimension.contains(value):
            label = label_in(dimension, value)
            shown[name] = label if label and (label != str(value) or _has_a_twin(dimension, value)) else value
    return shown
