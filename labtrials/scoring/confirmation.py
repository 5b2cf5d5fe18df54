"""What a trial's runs on fresh seeds say: how far its confirmed score can be trusted, and how surely it leads."""

import collections
import dataclasses
import itertools
import math
import random
import statistics
from collections.abc import Sequence

from labtrials.core.repeats import new_attempt
from labtrials.core.revisions import Revision
from labtrials.core.trials import Run, TrialRecord
from labtrials.scoring import objectives


def folds_of(trial: TrialRecord) -> int:
    """A trial that never reads `lt.current().repeat` has one fold, and its repeats differ only in their seeds."""
    return len(trial.current) if trial.run.read_repeat else 1


def with_confirm_runs(trial: TrialRecord, count: int, sweep_seed: int) -> TrialRecord:
    """Queues what it lacks of `count` good runs on fresh seeds. All trials get the same seeds, to compare in pairs."""
    earlier = trial.confirmations
    runs = [new_attempt(run) for run in earlier[:count] if run.status != "ok"]
    for index in range(len(earlier), count):
        seed = random.Random(f"{sweep_seed}/confirmation/{index}").randrange(2**31)
        runs.append(Run(trial.params, seed, len(trial.current) + index, index % folds_of(trial), "confirm"))
    return dataclasses.replace(trial, confirm_runs=(*trial.confirm_runs, *runs))


def after_runs(trial: TrialRecord, count: int, revision: Revision) -> TrialRecord:
    """The trial as it was confirmed by its first fresh runs, to compare with one that has no more than those."""
    if count >= trial.confirmed_repeats:
        return trial
    return objectives.judge(dataclasses.replace(trial, confirmed_repeats=count), revision)


def _shift(trial: TrialRecord, fewer: int, more: int, revision: Revision) -> list[float]:
    before, after = (after_runs(trial, count, revision).confirmed_scores for count in (fewer, more))
    return [0.0 if math.isclose(old, new) else new - old for old, new in zip(before, after, strict=True)]


def effects_of_missed_seeds(confirmed: Sequence[TrialRecord], revision: Revision) -> dict[int, tuple[float, ...]]:
    """By a number of fresh runs: how much the later seeds moved each score of the trials that ran them.

    Some seeds are harder than others for every trial. With this added, one that missed them gains nothing by that.
    """
    counts = sorted({trial.confirmed_repeats for trial in confirmed}, reverse=True)
    effects, total = {}, [0.0] * len(revision.objectives)
    for more, fewer in itertools.pairwise(counts):
        shifts = [_shift(trial, fewer, more, revision) for trial in confirmed if trial.confirmed_repeats >= more]
        total = [so_far + statistics.fmean(shift) for so_far, *shift in zip(total, *shifts, strict=True)]
        effects[fewer] = tuple(total)
    return effects


def _fresh_scores(trial: TrialRecord, revision: Revision) -> list[tuple[Run, float]]:
    if trial.confirmed is None or not trial.confirmed_scores:
        return []
    scores = objectives.repeat_scores(trial.confirmed, revision)
    return [(run, scores[run.repeat]) for run in trial.confirmed.runs]


def samples(trial: TrialRecord, revision: Revision) -> dict[int, float]:
    """Its independent fresh scores, by fold or by seed. A fold that is run again is no new sample of the data."""
    has_folds = folds_of(trial) > 1
    groups = collections.defaultdict(list)
    for run, score in _fresh_scores(trial, revision):
        groups[run.fold if has_folds else run.seed].append(score)
    return {key: statistics.fmean(scores) for key, scores in groups.items()}


def paired_samples(one: TrialRecord, other: TrialRecord, revision: Revision) -> list[tuple[float, float]]:
    """Their fresh scores on each seed or fold that both have run."""
    both_ran = min(one.confirmed_repeats, other.confirmed_repeats)
    ours, theirs = (samples(after_runs(trial, both_ran, revision), revision) for trial in (one, other))
    return [(ours[key], theirs[key]) for key in sorted(ours.keys() & theirs.keys())]


def error_of(trial: TrialRecord, revision: Revision) -> float | None:
    """The standard error of its confirmed score. A score that fresh seeds only repeat keeps the error that it had."""
    if repeats_itself(trial, revision):
        return objectives.standard_error(list(objectives.repeat_scores(trial, revision).values()))
    return objectives.standard_error(list(samples(trial, revision).values()))


def repeats_itself(trial: TrialRecord, revision: Revision) -> bool:
    """Whether each fresh run gave what its fold had given in the search."""
    searched, fresh = objectives.repeat_scores(trial, revision), _fresh_scores(trial, revision)
    return bool(fresh) and all(math.isclose(score, searched[run.fold], rel_tol=1e-9) for run, score in fresh)


def chance_of_a_lead(losses: Sequence[float], others: Sequence[float]) -> float:
    """The chance that the first has the lower mean, by a paired t test."""
    from scipy import special  # Importing it takes a while, and most sweeps never get here.

    gaps = [other - loss for loss, other in zip(losses, others, strict=True)]
    error = objectives.standard_error(gaps)
    if error is None or not statistics.fmean(gaps):
        return 0.5
    lead = statistics.fmean(gaps)
    return float(special.stdtr(len(gaps) - 1, lead / error if error else math.copysign(math.inf, lead)))
