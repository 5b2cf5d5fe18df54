"""Reading what `learn_from` was given: a sweep or its name, an Optuna study, hyperopt's trials, or a table."""

from typing import Any

from labtrials.api.results import Sweep
from labtrials.core.errors import SetupError, StoreError
from labtrials.engine.study import read_study
from labtrials.results.snapshot import Snapshot
from labtrials.search import prior_tables
from labtrials.search.history import WarmStart
from labtrials.search.warm_start import warm_start_of
from labtrials.storage.store import Store


def read_warm_start(source: Any, today: Snapshot, store: str) -> WarmStart:
    if isinstance(source, str):
        try:
            state = read_study(Store(store, source), is_live=False).state
        except StoreError as error:
            hint = " For a file, give pandas.read_csv(path)." if source.lower().endswith(".csv") else ""
            raise SetupError(f"learn_from: {error}{hint}") from None
        return warm_start_of(state, today, f"{source}, revision {state.revision.number}")
    if isinstance(source, Sweep):
        name = f"{source.name}, revision {source.revision}" if source.name else "an unnamed sweep"
        return warm_start_of(source._state, today, name)
    if hasattr(source, "enqueue_trial"):
        from labtrials.adapters.optuna import history

        return WarmStart(f"the Optuna study {source.study_name}", list(history.observations_in(source, today)))
    if hasattr(source, "new_trial_docs"):
        from labtrials.adapters.hyperopt import inputs

        return WarmStart("hyperopt's trials", list(inputs.observations_in(source, today)))
    if hasattr(source, "set_axis") and hasattr(source, "columns"):
        return prior_tables.warm_start_from(source, today)
    raise SetupError(
        "learn_from takes a Sweep, a stored sweep's name, an Optuna Study, hyperopt Trials, a pandas DataFrame, "
        f"or a list of these, and not {type(source).__name__}. For settings to try first, use start_from."
    )
