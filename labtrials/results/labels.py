"""Shows a trial's parameters as people read them."""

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
    return name in state.revision.suggested and name not in trial.run.suggested and trial.purpose != "refit"


def _parsed(text: str) -> Any:
    """Returns the constant or number that a text spells, or raises ValueError."""
    if text in _WORDS:
        return _WORDS[text]
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _has_a_twin(choice: Choice, key: Any) -> bool:
    """Returns whether another option would be written the same way, as 1 is for 1.0, or None for "None"."""
    if type(key) is float:
        return key.is_integer() and choice.contains(int(key)) and type(choice.key_for(int(key))) is int
    if type(key) is str:
        with contextlib.suppress(ValueError):
            twin = _parsed(key)
            return choice.contains(twin) and str(twin) == key
    return False


def label_in(choice: Choice, key: Any) -> str:
    """Returns an option's label, or its repr if the label would not tell it from another option."""
    label = choice.option_of(key).label
    return repr(key) if label == str(key) and _has_a_twin(choice, key) else label


def shown_params(state: Snapshot, trial: TrialRecord) -> dict[str, Any]:
    """Returns the parameters, with labels for options. Inactive ones are left out, so a None is always an option."""
    shown = {}
    for name, value in trial.params.items():
        if value is None and _is_inactive(state, trial, name):
            continue
        shown[name] = value
        dimension = trial.run.ranges.get(name, dimension_of(state, name))
        if isinstance(dimension, Choice) and dimension.contains(value):
            label = label_in(dimension, value)
            if label and (label != str(value) or _has_a_twin(dimension, value)):
                shown[name] = label
    return shown
