"""Run and tune experiments in Jupyter, each trial in a worker that dies with it."""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from labtrials.core.dimensions import choice, integer, loguniform, uniform
from labtrials.core.errors import (
    LabtrialsError,
    LabtrialsWarning,
    Pruned,
    SetupError,
    StoreError,
    TrialError,
    did_you_mean,
)
from labtrials.storage.legacy.modules import FormerModules
from labtrials.worker.reporting import current, log, save
from labtrials.worker.suggestions import suggest

if TYPE_CHECKING:
    from labtrials.api.functions import explore, last, load, run, sweep
    from labtrials.api.hyperopt_fmin import fmin
    from labtrials.api.optuna_optimize import optimize
    from labtrials.api.results import Sweep
    from labtrials.api.search_cv import SearchCV as SearchCV
    from labtrials.api.trial import Trial
    from labtrials.integrations.spaces.ready_made import space

__version__ = "0.1.0"
__all__ = [
    "LabtrialsError",
    "LabtrialsWarning",
    "Pruned",
    "SetupError",
    "StoreError",
    "Sweep",
    "Trial",
    "TrialError",
    "choice",
    "current",
    "explore",
    "fmin",
    "integer",
    "last",
    "load",
    "log",
    "loguniform",
    "optimize",
    "run",
    "save",
    "space",
    "suggest",
    "sweep",
    "uniform",
]

# Imported on first use, so that importing labtrials costs a kernel next to nothing.
# SearchCV is not in __all__, since `import *` must work without scikit-learn.
_HOMES = {
    "fmin": "api.hyperopt_fmin",
    "optimize": "api.optuna_optimize",
    "SearchCV": "api.search_cv",
    "space": "integrations.spaces.ready_made",
    "Sweep": "api.results",
    "Trial": "api.trial",
}

_IN_OTHER_TUNERS = {
    **dict.fromkeys(("randint", "Int", "int", "suggest_int"), "lt.integer(low, high), which includes both ends"),
    **dict.fromkeys(("lograndint", "qrandint"), "lt.integer(low, high, step=..., log=...)"),
    **dict.fromkeys(
        ("Float", "float", "suggest_float", "quniform"), "lt.uniform(low, high, step=...) or lt.loguniform"
    ),
    **dict.fromkeys(("Choice", "categorical", "suggest_categorical", "grid_search"), "lt.choice([...])"),
    "report": "lt.log(loss=...)",
}

sys.meta_path.append(FormerModules())


def __getattr__(name: str) -> Any:
    if name not in __all__ and name not in _HOMES:
        hint = f" Use {_IN_OTHER_TUNERS[name]}." if name in _IN_OTHER_TUNERS else did_you_mean(name, __all__)
        raise AttributeError(f"module 'labtrials' has no attribute {name!r}.{hint}")
    return getattr(importlib.import_module(f"labtrials.{_HOMES.get(name, 'api.functions')}"), name)


def __dir__() -> list[str]:
    return [*__all__, *(["SearchCV"] if importlib.util.find_spec("sklearn") else [])]


def _restore(kind: str, *parts: Any) -> Any:
    """A pickled `Sweep` or `Trial` names this function and nothing else of ours, so it must never move."""
    from labtrials.api.results import restore

    return restore(kind, *parts)


def load_ipython_extension(shell: Any) -> None:
    from labtrials.api import magic

    magic.load(shell)
