"""Run and tune experiments in Jupyter, each trial in a worker that dies with it."""

import importlib
from typing import TYPE_CHECKING, Any

from labtrials.base.dimensions import choice, integer, loguniform, uniform
from labtrials.base.errors import SetupError, StoreError, TrialError
from labtrials.process.reporting import current, log, save

if TYPE_CHECKING:
    from labtrials.front.drop_in import fmin
    from labtrials.front.functions import explore, last, load, run, sweep
    from labtrials.front.results import Sweep
    from labtrials.front.trial import Trial

__version__ = "0.1.0"
__all__ = [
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
    "run",
    "save",
    "sweep",
    "uniform",
]

# Imported on first use, so that importing labtrials costs a kernel next to nothing.
_HOMES = {"fmin": "drop_in", "Sweep": "results", "Trial": "trial"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'labtrials' has no attribute {name!r}")
    return getattr(importlib.import_module(f"labtrials.front.{_HOMES.get(name, 'functions')}"), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    from labtrials.front import magic

    magic.load(shell)
