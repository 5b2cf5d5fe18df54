"""Options, resolved once into what a batch of runs will do. What that switches off is said."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from labtrials.core.jobs import Limits
from labtrials.core.messages import Notice
from labtrials.core.options import DEFAULT_N, Options
from labtrials.core.trials import Purpose
from labtrials.pruning import screening
from labtrials.pruning.pruner import has_one_aim
from labtrials.results.snapshot import Snapshot
from labtrials.search.requests import Request


@dataclass(frozen=True)
class Plan:
    purpose: Purpose = "search"
    workers: int | None = None
    """None for as many as there are slots."""
    limits: Limits = field(default_factory=Limits)
    shrink: str | None = None
    repeats: int = 1
    score_at: str = "last"
    keep: tuple[str, ...] = ()
    keep_best: int = 0
    budget: float | None = None
    spent: float = 0.0
    """How much of the budget earlier runs of the sweep's cell have used."""
    patience: int | None = None
    prune: bool = False
    screens_among: float = 0
    """The number of trials of which screening may take its share. It is 0 if nothing is screened."""
    fixed_order: bool = False
    """The search hears results in the order that their trials began, so that a seed repeats it."""
    is_seeded: bool = False
    expected: int | None = None
    """For a tuner that asks for trials itself: about how many it will. The batch then runs until it is stopped."""
    on_failure: str = "skip"
    seeds_libraries_from: float = 1
    """The first repeat that gives its seed to libraries that have a default one."""
    may_draw: bool = True
    """Whether a run may draw a suggested parameter that it has been given no value for."""
    reads_as_maximized: bool = False
    """For a bare number, unless the trials show what it is."""
    echo: bool = False
    """The runs' output is shown in the cell too."""

    @property
    def described_limits(self) -> dict[str, float | None]:
        limits = self.limits
        return {
            "memory": limits.memory,
            "trial_timeout": limits.trial_timeout,
            "stall": limits.stall,
            "shrink": int(bool(self.shrink)),
        }


def for_runs(options: Options, purpose: Purpose) -> Plan:
    """The part that follows from the options for a run, which is all that a refit or a confirmation takes."""
    return Plan(
        purpose,
        options.workers,
        Limits(options.memory, options.trial_timeout, options.stall),
        options.shrink,
        options.repeats,
        options.score_at,
        options.keep,
        options.keep_best,
    )


def trials_asked_for(options: Options) -> float:
    """With no `n`, a budget or patience is what ends the sweep."""
    if options.n is not None:
        return options.n
    return math.inf if options.budget or options.patience else DEFAULT_N


def screening_for(state: Snapshot, requests: Sequence[Request], workers: int) -> tuple[float, list[Notice]]:
    """For a sweep with `prune`: `Plan.screens_among`, and why nothing is screened if that is so."""
    revision, n = state.revision, state.counted + sum(request.count for request in requests)
    if any(request.search.within for request in requests) or not any(request.count for request in requests):
        return 0, []
    if revision.repeats > 1:
        reason = "a short run shows nothing of the other repeats"
    elif not has_one_aim(revision):
        reason = "a short run shows nothing of other objectives or of limits"
    elif any(request.search.exhaustive for request in requests):
        reason = "a grid runs each of its settings anyway"
    elif any(request.search.warm_starts for request in requests):
        reason = "earlier results have shown what that would. To screen all the same, set learn_from to off"
    elif n < screening.fewest_trials(workers):
        reason = f"that takes an n of {screening.fewest_trials(workers)} with this many workers"
    else:
        return n, []
    notice = Notice(f"prune stops hopeless trials, but screens none at low fidelity first, since {reason}.")
    return 0, [] if state.done else [notice]


def order_for(
    options: Options, state: Snapshot, requests: Sequence[Request], workers: int
) -> tuple[bool, list[Notice]]:
    """`Plan.fixed_order`, and why a seed does not repeat the sweep if that is so."""
    if options.seed is None or options.workers == 1 or state.revision.single:
        return False, []
    learns = any(not request.search.exhaustive for request in requests) and options.search != "random"
    if not (learns or options.prune or options.patience or state.searched.open):
        return False, []  # No trial depends on another's result.
    if options.budget:
        text = "A budget goes by the clock, so the seed does not repeat this sweep on several workers."
        return False, [Notice(text)] if workers > 1 and not state.done else []
    return True, []


def what_is_left_out(options: Options, state: Snapshot, requests: Sequence[Request]) -> list[Notice]:
    notices, n, size = [], trials_asked_for(options), state.space.size or 0
    if len(options.start_from) > n:
        text = f"start_from has {len(options.start_from)} points, and n lets only the first {n} run."
        notices.append(Notice(text, warning=True))
    if options.search == "grid" and n < size and requests and not state.trials:
        notices.append(Notice(f"The grid has {size:,} settings, and n lets only the first {n:,} run."))
    if size == 1 and not state.revision.single and not state.space.open and state.space.hint_at_a_list:
        notices.append(Notice(f"The space has only one setting: {state.space.hint_at_a_list}"))
    if options.isolation == "none" and (options.workers or 1) > 1:
        notices.append(Notice("With isolation='none' trials run in the kernel, one at a time, whatever workers says."))
    # A cell whose dimensions are set to plain values for a moment keeps its options, so this is no refusal.
    if state.revision.single and (
        (options.n or 1) > 1 or options.prune or options.patience or options.search != "auto"
    ):
        text = "This has no dimensions, so it runs once, and the options for a search do nothing."
        notices.append(Notice(f"{text} A list or a pair is no range: write lt.choice([...]) or lt.uniform(low, high)."))
    return notices
