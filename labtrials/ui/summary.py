"""A sweep in words, for every view."""

import collections
import math
import statistics
import time

from labtrials.analysis.advice.failures import shared_values
from labtrials.analysis.advice.findings import advice
from labtrials.core.requirements import format_metric
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.core.units import count_of, format_duration, format_params, format_size, format_value
from labtrials.results import ablation, causes, confirmation, extensions, gain
from labtrials.results.digits import digits_for
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives
from labtrials.scoring.confirmation import error_of, repeats_itself

_DURATIONS_AVERAGED, _FRONT_NAMED, _REFITS_NAMED, _CAUSES_NAMED = 50, 20, 3, 8


def title(state: Snapshot) -> str:
    revision = state.revision
    name = revision.name or ("Run" if revision.single else "Sweep")
    return name + (f" (revision {revision.number})" if revision.number > 1 else "")


def goal(state: Snapshot) -> str:
    if (revision := state.revision).single and not revision.metric:
        return ""
    pairs = zip(revision.objectives, revision.metrics, strict=True)
    aims = [f"{'maximising' if each.maximize else 'minimising'} {name}" for each, name in pairs]
    aims = aims if revision.metric else [aims[0].replace("score", "the score")]
    return ", ".join(aims) + (f", with {' and '.join(map(str, revision.require))}" if revision.require else "")


def other_values(state: Snapshot, trial: TrialRecord) -> str:
    confirmed = dict(zip(state.revision.metrics, trial.confirmed_scores, strict=False))
    values = ((name, confirmed.get(name, state.value(trial, name))) for name in state.revision.other_metrics)
    return ", ".join(f"{name} {format_metric(name, value)}" for name, value in values if value is not None)


def no_best(state: Snapshot) -> str:
    """Why there is none, if the limits are the cause."""
    if (trial := state.nearest) is None:
        trials = () if state.best or not state.revision.require else filter(state.counts, state.trials)
        causes = collections.Counter(each.cause for each in trials if each.status == "pruned" and each.cause)
        stops = "; ".join(f"{count} {cause}" for cause, count in causes.items())
        return stops and f"No trial keeps the limits: {stops}."
    broken = constraints.in_words(trial, state.revision)
    return f"No trial keeps the limits. The nearest is trial {trial.number}, which {broken}."


def front_line(state: Snapshot) -> str:
    if len(state.revision.objectives) == 1 or not (front := state.whole_front):
        return ""
    numbers = ", ".join(str(trial.number) for trial in front[:_FRONT_NAMED]) + ", …" * (len(front) > _FRONT_NAMED)
    return f"the front has {count_of(len(front), 'trial')}: {numbers}"


def learnt_line(state: Snapshot) -> str:
    return f"learnt from {', '.join(state.revision.learnt_from)}" if state.revision.learnt_from else ""


def best_line(state: Snapshot) -> str:
    if (best := state.best) is None:
        return no_best(state)
    params = f": {format_params(shown_params(state, best))}" if best.params else ""
    scores = ", ".join(filter(None, [best_score(state, best), other_values(state, best)]))
    return f"best {state.revision.metric} {scores} (trial {best.number}{params})"


def score_line(state: Snapshot) -> str:
    """What the score is, by the best trial or the latest single run."""
    trial = state.trials[-1] if state.revision.single and state.trials else state.best
    measurement = trial.run.measurements.get(trial.metric or "") if trial else None
    if not trial or not measurement or not measurement.origin:
        return ""
    what = f"{trial.metric}{' of the training rows' * (measurement.data == 'training')} {measurement.origin}"
    what = "the number that the trial returns" if what == "score as returned" else what
    if len(trial.current) > 1:
        what = f"the mean of {len(trial.current)} repeats, the first being {what}"
    reason = state.revision.metric_reason.partition(":")[0]
    return f"the score is {what}, since {reason}" if reason else f"the score is {what}"


def best_score(state: Snapshot, best: TrialRecord) -> str:
    """Once it is confirmed, that and not the search's lucky one."""
    if best.confirmed_scores and not repeats_itself(best, state.revision):
        error = error_of(best, state.revision)
        return f"{confirmation.with_error(best.confirmed_scores[0], error, digits_for(state))}, confirmed"
    scores = [*objectives.repeat_scores(best, state.revision).values()]
    return confirmation.with_error(best.score, objectives.standard_error(scores), digits_for(state))


def _blend_line(state: Snapshot) -> str:
    if not state.blend.text or (later := len(state.scored) - state.blend.scored) <= 0:
        return state.blend.text
    return f"{state.blend.text} It has not seen the latest {count_of(later, 'trial')}: call ensemble again."


def best_extension_line(state: Snapshot) -> str:
    """Such a trial cannot have the star, though it may well be the best model."""
    if not (extended := extensions.ranked(state)):
        return ""
    best = extended[0]
    result = f"{best.metric} {format_value(best.score)}"
    return f"Trained further, trial {best.refit_of} does best: it reaches {result}, as trial {best.number}."


def findings(state: Snapshot) -> list[str]:
    """While the sweep runs, there is only the gain so far."""
    if state.revision.is_ablation:
        return ablation.in_words(state)
    found = [
        gain.over_the_baseline(state),
        _blend_line(state),
        *([] if state.running else [confirmation.verdict(state), *advice(state)]),
    ]
    return list(filter(None, found))


def run_line(record: TrialRecord) -> str:
    score = f", {record.metric} {format_value(record.score)}" if record.score is not None else ""
    return f"{record.status}{score}, {format_duration(record.duration)}, peak {format_size(record.peak_memory)}"


def _with_shared(text: str, shared: list[str]) -> str:
    return f"{text}, all with {' and '.join(shared)}" if shared else text


def _failure_lines(state: Snapshot) -> list[str]:
    groups = causes.groups_of(state.trials)
    shown = groups[:_CAUSES_NAMED]
    shared = shared_values(state, [group.trials for group in shown])
    lines = [_with_shared(f"{len(trials)} {cause}", own) for (cause, trials), own in zip(shown, shared, strict=True)]
    rest = len(groups) - len(shown)
    return lines + [f"and {count_of(rest, 'other cause')} of failure"] * (rest > 0)


def leak_line(state: Snapshot) -> str:
    leaking = [trial for trial in state.trials if trial.run.leak]
    if not leaking or state.revision.single:
        return ""
    who = f"leak in trial {leaking[0].number}"
    if len(leaking) > 1:
        who = _with_shared(f"{who} and {len(leaking) - 1} more", next(shared_values(state, [leaking])))
    return f"{who}: {leaking[0].run.leak}"


def total(state: Snapshot) -> int:
    return max(state.revision.n, state.counted)


def _partly_done(state: Snapshot) -> float:
    running = [run.live.progress.share for trial in state.unfinished for run in trial.running_runs if run.live.progress]
    ended = sum(len(trial.current) - len(trial.waiting_runs) - len(trial.running_runs) for trial in state.unfinished)
    return state.done + (ended + sum(running)) / state.revision.repeats


def has_no_total(state: Snapshot) -> bool:
    return state.batch().is_open_ended and state.batch().phase != "idle"


def share_done(state: Snapshot) -> float:
    batch = state.batch()
    if has_no_total(state):
        return min(1.0, 1 - (batch.deadline - time.time()) / batch.budget) if batch.budget else 0.0
    return _partly_done(state) / max(1, total(state))


def count_done(state: Snapshot) -> str:
    return str(state.done) if has_no_total(state) else f"{state.done}/{total(state)}"


def _other_runs(state: Snapshot) -> str:
    confirming, refits = state.busy_with("confirm"), state.busy_with("refit")
    if confirming:
        left = sum(len(trial.waiting_runs) + len(trial.running_runs) for trial in confirming)
        return f"confirming: {count_of(left, 'run')} left"
    if refits and refits[0].extends is not None:
        return f"training further: {count_of(len(refits), 'trial')} left"
    return f"refitting trial {refits[0].refit_of}" if refits else ""


def time_left(state: Snapshot) -> str:
    batch = state.batch()
    if batch.phase != "running":
        return _other_runs(state)
    seconds = batch.deadline - time.time()
    if not batch.is_open_ended:
        latest = state.trials[-_DURATIONS_AVERAGED - len(state.unfinished) :]
        durations = [trial.duration for trial in latest if trial.status not in UNFINISHED and state.counts(trial)]
        running = [run for trial in state.unfinished for run in trial.running_runs]
        runs_left = (total(state) - state.done) * state.revision.repeats
        at_once = max(1, min(len(running) or state.workers, runs_left))
        is_overdue = any(run.duration > 1 + 2 * max(durations, default=0) for run in running)
        if not durations or runs_left <= 0 or (is_overdue and runs_left <= at_once):
            return ""
        seconds = min(seconds, statistics.fmean(durations) * max(0.0, total(state) - _partly_done(state)) / at_once)
    return f"about {format_duration(max(1, round(seconds)))} left" if math.isfinite(seconds) else ""


def ending(state: Snapshot) -> str:
    """Why it has fewer trials than were asked for."""
    if state.running or state.unfinished or state.revision.single:
        return ""
    if state.counted < state.revision.n:
        return "stopped"
    return "no setting is left in the ranges searched" if state.batch().used_up else ""


def _refit_line(state: Snapshot, trial: TrialRecord) -> str:
    if trial.extends is None:
        return f"trial {trial.number} is a refit of trial {trial.refit_of} ({trial.status}), and is not ranked"
    result = trial.status if trial.score is None else f"{trial.metric} {format_value(trial.score)}"
    return f"trial {trial.number} ({result}) is {extensions.in_words(state, trial)}"


def _refit_lines(state: Snapshot) -> list[str]:
    refits = [trial for trial in state.trials if trial.purpose == "refit"]
    earlier = len(refits) - _REFITS_NAMED
    rest = [f"df has {count_of(earlier, 'earlier trial')} of those kinds"] if earlier > 0 else []
    return [*(_refit_line(state, trial) for trial in refits[-_REFITS_NAMED:]), *rest]


def state_in_a_word(state: Snapshot) -> str:
    if state.running:
        return "detached" if state.runner and state.runner.is_detached and state.phase == "running" else state.phase
    return "failed" if state.error else "stopped" if ending(state) == "stopped" else "finished"


def where_it_runs(state: Snapshot) -> str:
    if state.runner is None:
        return ""
    place = "detached, in a process of its own" if state.runner.is_detached else "in another kernel or process"
    return f"running {place}" if state.runner.obeys_us else f"running {place}, for another user"


def report(state: Snapshot) -> str:
    if state.revision.single and state.trials:
        record = state.trials[-1]
        lines = [f"{title(state)}: {run_line(record)}", *([f"Leak: {record.run.leak}"] if record.run.leak else [])]
        lines += [score_line(state)] if record.run.logged else []
        lines += [constraints.in_words(record, state.revision)] if record.status == "ok" else []
        lines += [best_line(state)] if len(state.trials) > 1 or record.confirmed else []
        return "\n".join(filter(None, [*lines, state.unsaved]))
    tally = ", ".join(f"{count} {status}" for status, count in collections.Counter(state.tally).most_common())
    counts = f" ({tally})" if tally else ""
    lines = [
        f"{title(state)}: {count_of(state.done, 'trial')}{counts}, {goal(state)}",
        f"stopped, short of {total(state)}" if ending(state) == "stopped" else ending(state),
        where_it_runs(state),
        best_line(state),
        score_line(state),
        front_line(state),
        learnt_line(state),
        *_refit_lines(state),
    ]
    lines += [*_failure_lines(state), leak_line(state), *findings(state)]
    return "\n  ".join(filter(None, [*lines, state.unsaved]))
