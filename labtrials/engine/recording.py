"""Writes what a worker reports into its run's record."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from labtrials.analysis import leaks
from labtrials.core.curves import Curve, Detail
from labtrials.core.messages import Display, Ended, Notice, Result, Text, Update
from labtrials.core.plain import as_number
from labtrials.core.revisions import Revision
from labtrials.core.thinning import thin
from labtrials.core.trials import Live, Run, TrialRecord
from labtrials.core.units import format_duration
from labtrials.engine.commands import Begin
from labtrials.engine.failures import Failure, how_it_died
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.scoring.run_scores import with_scores

_MEMORY_POINTS = 2000
_KEPT_DISPLAYS, _KEPT_DISPLAY_BYTES = 8, 500_000
_MOST_WARNINGS = 20
_TRAINED_FROM_THE_START = (
    "Trial {} seems to have trained from the start, since it read nothing that trial {} had left. For extend, keep the "
    "model of a library's fit, or have your loop load its own checkpoint from lt.current().dir."
)
_NO_FURTHER = (
    "Trial {} was trained no further, since its loop took no step. "
    "Give extend the new length in all, which has to be greater than the one so far."
)


def _got_no_further(state: Snapshot, trial: TrialRecord) -> bool:
    """For a loop of the user's. A tracked fit is told its length, and may rightly have stopped early."""
    earlier = None if trial.extends is None else state.trial(trial.extends)
    if not earlier or earlier.status != "ok" or any(each.tracked for each in earlier.run.measurements.values()):
        return False
    before = earlier.current[trial.run.fold].detail.curves
    curves = {name: curve for name, curve in before.items() if len(curve) > 1}
    return bool(curves) and all(len(trial.run.detail.curves.get(name, ())) == len(curves[name]) for name in curves)


def _with_sample(curve: Curve, seconds: float, size: int | None) -> Curve:
    if size is None:
        return curve
    curve += Curve([(seconds, size)])
    if len(curve) <= _MEMORY_POINTS:
        return curve
    return Curve((curve.steps[index], curve.values[index]) for index in thin(curve.values, _MEMORY_POINTS // 2))


def _with_output(detail: Detail, item: Text | Display) -> Detail:
    """Adds text or a display. A display replaces the one with its id, and one without data clears them all."""
    if isinstance(item, Text):
        return detail.with_output(item.text)
    if item.data is None:
        return dataclasses.replace(detail, displays=())
    others = [display for display in detail.displays if not item.display_id or display["id"] != item.display_id]
    kept = [*others, {"data": item.data, "id": item.display_id}][-_KEPT_DISPLAYS:]
    while len(str(kept)) > _KEPT_DISPLAY_BYTES:
        del kept[0]
    return dataclasses.replace(detail, displays=tuple(kept))


def _updated_detail(detail: Detail, update: Update, seconds: float, memory: int | None) -> Detail:
    extended = {name: detail.curves.get(name, Curve()) + Curve(points) for name, points in update.points.items()}
    detail = dataclasses.replace(
        detail,
        curves={**detail.curves, **extended},
        memory=_with_sample(detail.memory, seconds, memory),
        gpu_memory=_with_sample(detail.gpu_memory, seconds, update.gpu_memory),
    )
    for item in update.outputs:
        detail = _with_output(detail, item)
    return detail


def _cut_to_where_it_goes_on(run: Run, update: Update) -> Run:
    """A resumed run may take some steps again, or all of them. Its own points then replace those that it inherited."""
    first_steps = {
        name: points[0][0] for name, points in update.points.items() if points and name in run.live.inherited
    }
    if not first_steps:
        return run
    kept = {name: run.detail.curves[name].before(step) for name, step in first_steps.items()}
    live = dataclasses.replace(
        run.live, inherited=run.live.inherited - kept.keys(), went_on=run.live.went_on or any(kept.values())
    )
    return dataclasses.replace(
        run, live=live, content=dataclasses.replace(run.detail, curves={**run.detail.curves, **kept})
    )


def _broken_loss(result: Result, curves: Mapping[str, Curve]) -> str | None:
    """Returns a clause on a loss that is not finite, which spoils a run whatever its score."""
    loss = result.returned.get("loss", 0.0)
    if not math.isfinite(loss):
        return f"its loss is {loss}"
    curve, kept = curves.get("loss", Curve()), result.facts.get("loss")
    if kept and curve and math.isfinite(kept.value) and kept.value != curve.values[-1]:
        return None  # The model went back to earlier weights.
    # One that has recovered was a bad batch, as mixed precision has them now and then.
    first = len(curve)
    while first and not math.isfinite(curve.values[first - 1]):
        first -= 1
    return f"its loss became {curve.values[first]} at step {curve.steps[first]:g}" if first < len(curve) else None


def with_dimensions(revision: Revision, update: Update) -> Revision:
    """Adds newly suggested parameters to the revision. A name keeps the dimension that it was first asked with."""
    known = revision.suggested
    new = {name: dimension for name, _, dimension, _ in update.suggested if name not in known}
    return dataclasses.replace(revision, suggested={**known, **new}) if new else revision


def _with_suggestions(run: Run, revision: Revision, update: Update) -> Run:
    drawn = {name: dimension for name, _, dimension, active in update.suggested if active}
    own = {
        name: dimension for name, dimension in drawn.items() if repr(dimension) != repr(revision.suggested.get(name))
    }
    return dataclasses.replace(
        run,
        params=run.params | {name: key for name, key, *_ in update.suggested},
        suggested=tuple(dict.fromkeys((*run.suggested, *drawn))),
        ranges={**run.ranges, **own},
    )


def _doubts(trial: TrialRecord, revision: Revision) -> Iterator[str]:
    """Yields warnings where a trial's score may not be what the user meant."""
    run, asked, metric = trial.run, revision.objectives[0].metric, trial.metric
    if run.question:  # Only a single run or a refit gets here with one, since those need no score.
        yield f"The run has no score: {run.question}"
        return
    for name in objectives.named_metrics(revision.objectives, revision.require):
        if run.purpose == "single" and objectives.named_value(run, name) is None:
            yield f"The run {objectives.what_is_missing(run, name)}"
    if not metric or objectives.is_measured(run, metric):
        return
    if metric in run.returned or metric in run.assigned:
        if revision.score_at == "best":
            yield f"score_at='best' changes nothing, since {metric} is returned or assigned, and has no steps."
        return
    is_a_list = isinstance(run.value, list | tuple) and not run.returned
    if not asked and is_a_list and any(as_number(item) is not None for item in run.value):
        which = ", the training loss" if metric == "loss" else ""
        yield (
            f"The trial ends in a list of numbers, which is no score, so what is tuned is the logged {metric}{which}. "
            "To tune one of the list, end with that one, or write `test_loss, accuracy = ...` and --minimize test_loss."
        )
    curve = run.detail.curves.get(metric)
    if revision.score_at == "best" and run.keep and curve and curve.values[-1] != run.logged[metric]:
        yield (
            f"The score is {metric} at its best step, and what is kept is as the trial left it. They match only "
            "if it goes back to that step, as with restore_best_weights."
        )


class Recorder:
    """Builds the records of a batch's runs. `note` gets what the user should hear at once."""

    def __init__(self, begin: Begin, note: Callable[[Notice], None]) -> None:
        self._plan = begin.plan
        self._classifier = begin.classifier
        self._tidy = begin.tidy
        self._note = note
        self._declared = begin.space.parameters.keys()
        self._checkpoints: dict[str, tuple[int, int]] = {}

    def _scoring(self, state: Snapshot) -> Revision:
        """Returns the revision to score by. A refit may be scored at another step than its sweep."""
        revision, score_at = state.revision, self._plan.score_at
        return revision if revision.score_at == score_at else dataclasses.replace(revision, score_at=score_at)

    def updated(self, state: Snapshot, trial: TrialRecord, update: Update) -> Run:
        """Returns the run after a worker's update. `trial` holds only the repeat that the update is about."""
        run = _with_suggestions(trial.run, state.revision, update) if update.suggested else trial.run
        run = _cut_to_where_it_goes_on(run, update)
        seconds, memory = update.memory or (run.duration - run.live.earlier_seconds, None)
        marks = leaks.with_marks(run.live.marks, update.marks)
        growth = update.growth or run.live.growth
        leak = run.leak
        if update.marks or update.growth:
            leak = leaks.diagnose(marks, state.machine.cap if state.machine else None, growth)
            if leak:
                leak = dataclasses.replace(leak, lines=[self._tidy(line) for line in leak.lines])
        gpu_sizes = [size for size in (run.peak_gpu_memory, update.gpu_memory) if size is not None]
        progress = update.progress or run.live.progress
        saves = dict.fromkeys(run.unsaved, False) | update.saves
        run = dataclasses.replace(
            run,
            pid=update.pid or run.pid,
            duration=run.live.earlier_seconds + seconds,
            peak_memory=max(run.peak_memory, update.peak),
            peak_gpu_memory=max(gpu_sizes, default=None),
            leak=leak,
            unsaved=tuple(name for name, succeeded in saves.items() if not succeeded),
            live=dataclasses.replace(run.live, progress=progress, idle=update.idle, marks=marks, growth=growth),
            content=_updated_detail(run.detail, update, seconds, memory),
        )
        self._warn_of_a_stall(trial.number, update.idle)
        checkpoint_warnings = self._shared_checkpoints(state, (trial.number, run.repeat), update)
        return self._warned(run, [*update.warnings, *checkpoint_warnings])

    def _warn_of_a_stall(self, number: int, idle: float) -> None:
        stall = self._plan.limits.stall
        if stall and stall >= 4 and idle > stall / 2:
            waited = f"made no progress for {format_duration(stall / 2)}"
            self._note(Notice(f"Trial {number} has {waited}, and is ended at {format_duration(stall)}.", warning=True))

    def _shared_checkpoints(self, state: Snapshot, writer: tuple[int, int], update: Update) -> Iterator[str]:
        """Yields a warning for every checkpoint path that another run wrote first."""
        for path in update.checkpoints:
            first_writer = self._checkpoints.setdefault(path, writer)
            if first_writer != writer and state.batch(self._plan.purpose).workers > 1:
                yield (
                    f"Parallel trials write their checkpoints to the same path, {path}, and so overwrite each other's. "
                    "Put it under lt.current().dir."
                )

    def _warned(self, run: Run, warnings: Iterable[str]) -> Run:
        for text in warnings:
            if text not in run.warnings and len(run.warnings) < _MOST_WARNINGS:
                self._note(Notice(text, warning=True))
                detail = run.detail.with_output(f"\nlabtrials: {text}\n")
                run = dataclasses.replace(run, warnings=(*run.warnings, text), content=detail)
        return run

    def _failure(self, state: Snapshot, trial: TrialRecord, ended: Ended, result: Result) -> Failure | None:
        repeat = f", in repeat {trial.run.fold}," if self._plan.repeats > 1 else ""
        failure = self._classifier.failure(trial, ended, f"Trial {trial.number}{repeat}", shown_params(state, trial))
        if failure:
            return failure
        if result.went_on and _got_no_further(state, trial):
            return Failure("failed", _NO_FURTHER.format(trial.extends))
        clause = _broken_loss(result, trial.run.detail.curves)
        return Failure("diverged", *objectives.divergence(trial.number, clause)) if clause else None

    def concluded(self, state: Snapshot, trial: TrialRecord, ended: Ended, others_running: int) -> Run:
        """Returns the run with its status and scores. `trial` holds only the repeat that has ended."""
        result = ended.result or Result("raised")
        failure = self._failure(state, trial, ended, result)
        limits = {**self._plan.described_limits, "cap": ended.cap}
        if ended.gpu_cap:
            limits["gpu_cap"] = ended.gpu_cap
        started_afresh = ended.result is not None and not result.went_on and not trial.run.live.went_on
        seconds = ended.duration + (0 if started_afresh else trial.run.live.earlier_seconds)
        run = dataclasses.replace(
            trial.run,
            status=failure.status if failure else "ok",
            error=self._tidy(failure.error) if failure and failure.error else None,
            cause=self._tidy(failure.cause) if failure and failure.cause else None,
            displaced=failure.displaced if failure else None,
            beside=others_running if failure and failure.displaced else 0,
            peak_memory=ended.peak if started_afresh else max(ended.peak, trial.run.peak_memory),
            duration=trial.run.duration if ended.verdict == "lost" else seconds,  # A lost worker has told no end.
            finished=time.time(),
            leftovers=tuple(ended.leftovers),
            limits=limits,
            value=result.value,
            came_back=result.summary if result.kind == "returned" else "",
            first_fit=result.first_fit,
            read_repeat=result.read_repeat,
            infeasible=result.infeasible,
            fidelity=result.fidelity if result.kind == "pruned" else 1.0,
            pruned_because=result.summary if result.kind == "pruned" else "",
            live=Live(),
        )
        run = with_scores(run, result, self._scoring(state))
        if run.status == "ok":  # An earlier attempt may have left parameters that this one did not reach.
            unreached = state.revision.suggested.keys() - self._declared - set(run.suggested)
            kept = {name: value for name, value in run.params.items() if name not in unreached or value is None}
            run = dataclasses.replace(run, params=kept)
        if run.status == "ok" and trial.extends is not None and started_afresh:
            run = self._warned(run, [_TRAINED_FROM_THE_START.format(trial.number, trial.extends)])
        if result.kind == "returned" and not ended.complete:
            warning = f"A trial kept its score, but not all its artifacts: {how_it_died(ended)} after its result."
            run = self._warned(dataclasses.replace(run, unsaved=(*run.unsaved, "")), [warning])
        return run

    def with_doubts(self, state: Snapshot, trial: TrialRecord) -> TrialRecord:
        """Adds to a scored trial the warnings that its score calls for."""
        if trial.status != "ok":
            return trial
        return trial.with_run(self._warned(trial.run, _doubts(trial, self._scoring(state))))
