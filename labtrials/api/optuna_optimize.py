"""`lt.optimize`: Optuna's `Study.optimize`, with each call of the objective in a worker."""

import dataclasses
import random
from collections.abc import Callable, Iterable
from typing import Any

from labtrials.adapters.driver import drive
from labtrials.api import functions
from labtrials.api.results import Sweep, sweep_of
from labtrials.core import entry_points
from labtrials.core.errors import SetupError
from labtrials.core.messages import Notice
from labtrials.core.options import MOST_OBJECTIVES, read_count, read_option, read_options
from labtrials.core.revisions import Objective
from labtrials.integrations import registry

_SAMPLER_GOES_BY_THE_CLOCK = (
    "The study's sampler answers trials as they happen to ask, so the seed does not repeat it on several workers. "
    "With search='auto' it does."
)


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
    entry_points.OPTIMIZE.check(options)
    from labtrials.adapters.optuna import adapter
    from labtrials.adapters.optuna.source import OptunaSource

    count = n_trials and read_count("n_trials", n_trials)
    seconds = read_option("budget", timeout) if isinstance(timeout, str) else timeout
    settings = read_options({"workers": n_jobs} | options)
    search = None if options.get("search") is None else settings.search
    source = OptunaSource(study, func, in_kernel=settings.isolation == "none")
    goals = tuple(map(Objective, source.metrics, (direction.name == "MAXIMIZE" for direction in study.directions)))
    if len(goals) > MOST_OBJECTIVES and isinstance(search, str):
        raise SetupError(f"search= takes up to {MOST_OBJECTIVES} objectives. Leave it out, for the study's sampler.")
    if settings.learn_from and not isinstance(search, str):
        raise SetupError("learn_from guides labtrials' search, and not the study's sampler. Add search='auto'.")
    if settings.seed is None:  # As under Optuna, it repeats if the generators that the objective uses were seeded.
        source.job.salts = registry.draw_seeds()
        source.seed = random.Random(repr(source.job.salts)).randrange(2**31)
    starts, objectives = settings.start_from, goals if len(goals) <= MOST_OBJECTIVES else goals[:1]
    settings = dataclasses.replace(settings, objectives=objectives, start_from=())
    caught = tuple(catch) if isinstance(catch, Iterable) else (catch,)
    loop = adapter.Loop(study, count, seconds, caught, list(callbacks or ()))
    adapter.fail_the_trials_of_dead_kernels(study)
    with (
        adapter.optimizing(study, search, count, settings.seed or source.seed or 0) as sampler,
        functions.started(source, settings, count or 0, lambda new: adapter.import_trials(new, study, source)) as sweep,
    ):
        for params in starts:
            study.enqueue_trial(dict(params))
        is_seeded = settings.seed is not None and seconds is None
        if is_seeded and not sampler and sweep.state.workers > 1:
            sweep.outbox.append(Notice(_SAMPLER_GOES_BY_THE_CLOCK))
        drive(sweep, adapter.OptunaAdapter(loop, source, sweep, sampler), fixed_order=is_seeded and bool(sampler))
    return sweep_of(sweep)
