"""`lt.optimize`: Optuna's `Study.optimize`, with each call of the objective in a worker."""

import dataclasses
import random
from collections.abc import Callable, Iterable
from typing import Any

from labtrials.api import functions
from labtrials.api.results import Sweep
from labtrials.core.errors import SetupError
from labtrials.core.options import MOST_OBJECTIVES, read_count, read_option, read_options
from labtrials.core.revisions import Objective
from labtrials.integrations import registry

_NOT_FOR_OPTIMIZE = {
    "n": "Use n_trials.",
    "budget": "Use timeout.",
    "minimize": "The study has the direction.",
    "maximize": "The study has the direction.",
    "score_at": "The study gets what the objective returns.",
    "patience": "Call study.stop() in a callback.",
    "repeats": "A study has one result for each trial. Use lt.sweep.",
    "background": "The study is served while this waits. Use lt.sweep.",
    "shrink": "It would change a parameter behind the study's back. Use lt.sweep.",
}


def optimize(
    study: Any,
    func: Callable[..., Any],
    n_trials: int | None = None,
    timeout: float | None = None,
    n_jobs: int = 1,
    catch: Iterable[type[Exception]] | type[Exception] = (),
    callbacks: Iterable[Callable[..., Any]] | None = None,
    gc_after_trial: bool = False,
    show_progress_bar: bool = False,
    **options: Any,
) -> Sweep:
    """`study.optimize(func, ...)`, with each trial in a new process. It also takes labtrials' options.

    With one worker, which is the default, it fills in the study as Optuna would. `search="auto"` puts labtrials'
    search in the sampler's place.
    """
    if not hasattr(study, "enqueue_trial") or not callable(func):
        raise SetupError("lt.optimize takes an Optuna study and an objective, as in lt.optimize(study, objective).")
    for name in _NOT_FOR_OPTIMIZE.keys() & options.keys():
        raise SetupError(f"lt.optimize does not take {name}. {_NOT_FOR_OPTIMIZE[name]}")
    from labtrials.api.optuna_driver import Driver, sampled_by
    from labtrials.sources.optuna_study import OptunaSource

    count = n_trials and read_count("n_trials", n_trials)
    settings = read_options({"workers": n_jobs} | options)
    source = OptunaSource(study, func, in_kernel=settings.isolation == "none")
    goals = tuple(map(Objective, source.metrics, (each.name == "MAXIMIZE" for each in study.directions)))
    if len(goals) > MOST_OBJECTIVES and isinstance(options.get("search"), str):
        raise SetupError(f"search= takes up to {MOST_OBJECTIVES} objectives. Leave it out, for the study's sampler.")
    settings = dataclasses.replace(settings, objectives=goals if len(goals) <= MOST_OBJECTIVES else goals[:1])
    if settings.seed is None:  # As under Optuna, it repeats if the generators that the objective uses were seeded.
        source.job.salts = registry.draw_seeds()
        settings = dataclasses.replace(settings, seed=random.Random(repr(source.job.salts)).randrange(2**31))
    if settings.learn_from and not isinstance(options.get("search"), str):
        raise SetupError("learn_from guides labtrials' search, and not the study's sampler. Add search='auto'.")
    starts, settings = settings.start_from, dataclasses.replace(settings, start_from=())
    search = settings.search if options.get("search") is not None else None
    with (
        sampled_by(study, search, count, settings.seed or 0) as sampler,
        functions.started(source, settings, expected=count or 0) as sweep,
    ):
        for params in starts:
            study.enqueue_trial(dict(params))
        caught = tuple(catch) if isinstance(catch, Iterable) else (catch,)
        Driver(sweep._session, source, study, caught, list(callbacks or ()), sampler).run(
            count, read_option("budget", timeout) if isinstance(timeout, str) else timeout
        )
    return sweep
