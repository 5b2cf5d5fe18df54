"""Writing what a worker reports into its run's record."""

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
from labtrials.engine.failures import Failure, FailureClassifier, how_it_died
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.scoring.run_scores import with_scores

_MEMORY_POINTS = 2000
_KEPT_DISPLAYS, _KEPT_DISPLAY_BYTES = 8, 500_000
_MOST_WARNINGS = 20


def _with_sample(curve: Curve, seconds: float, size: int | None) -> Curve:
    if size is None:
        return curve
    curve += Curve([(seconds, size)])
    if len(curve) <= _MEMORY_POINTS:
        return curve
    return Curve((curve.steps[index], curve.values[index]) for index in thin(curve.values, _MEMORY_POINTS // 2))


def _with_output(detail: Detail, item: Text | Display) -> Detail:
    if isinstance(item, Text):
        return detail.with_output(item.text)
    others = [each for each in detail.displays if not item.display_id or each["id"] != item.display_id]
    kept = [] if item.data is None else [*others, {"data": item.data, "id": item.display_id}][-_KEPT_DISPLAYS:]
    while len(str(kept)) > _KEPT_DISPLAY_BYTES:
        del kept[0]
    return dataclasses.replace(detail, displays=tuple(kept))


def _broken_loss(result: Result, curves: Mapping[str, Curve]) -> str | None:
    """As a clause. It spoils a run whatever its score."""
    if not math.isfinite(loss := result.returned.get("loss", 0.0)):
        return f"its loss is {loss}"
    curve, kept = curves.get("loss", Curve()), result.facts.get("loss")
    if kept and curve and math.isfinite(kept.value) and kept.value != curve.values[-1]:
        return None  # The model went back to weights from before it.
    broken = ((step, value) for step, value in zip(curve.steps, curve.values, strict=True) if not math.isfinite(value))
    return next((f"its loss became {value} at step {step:g}" for step, value in broken), None)


def with_dimensions(revision: Revision, update: Update) -> Revision:
    """The first that each name is asked for with."""
    known = revision.suggested
    new = {name: each for name, _, each, _ in update.suggested if name not in known}
    return dataclasses.replace(revision, suggested={**known, **new}) if new else revision


def _with_suggestions(run: Run, revision: Revision, update: Update) -> Run:
    drawn = {name: each for name, _, each, active in update.suggested if active}
    return dataclasses.replace(
        run,
        params=run.params | {name: key for name, key, *_ in update.suggested},
        suggested=tuple(dict.fromkeys((*run.suggested, *drawn))),
        ranges={**run.ranges, **{n: each for n, each in drawn.items() if repr(each) != repr(revision.suggested[n])}},
    )


def _doubts(trial: TrialRecord, revision: Revision) -> Iterator[str]:
    run, asked, metric = trial.run, revision.objectives[0].metric, trial.metric
    if run.question:  # Only a single run gets here with one. It is not ranked, so it need not fail.
        yield f"The run has no score: {run.question}"
        return
    named = objectives.named_metrics(revision.objectives, revision.require) if revision.single else []
    for name in (name for name in named if objectives.named_value(run, name) is None):
        yield f"The run {objectives.what_is_missing(run, name)}"
    if not metric or objectives.is_measured(run, metric):
        return
    if metric in {**run.returned, **run.assigned}:
        if revision.score_at == "best":
            yield f"score_at='best' changes nothing, since {metric} is returned or assigned, and has no steps."
        return
    is_a_list = isinstance(run.value, list | tuple) and not run.returned
    if not asked and is_a_list and any(as_number(each) is not None for each in run.value):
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
    """`tidy` names files as the user knows them, and `note` gets what the user should hear at once."""

    def __init__(self, judge: FailureClassifier, tidy: Callable[[str], str], note: Callable[[Notice], None]) -> None:
        self._judge, self._tidy, self._note = judge, tidy, note
        self._checkpoints: dict[str, tuple[int, int]] = {}

    def updated(self, state: Snapshot, trial: TrialRecord, update: Update) -> Run:
        """Here and in `concluded`, the trial has only the one repeat."""
        run = _with_suggestions(trial.run, state.revision, update) if update.suggested else trial.run
        detail = run.detail
        duration, memory = update.memory or (run.duration, None)
        new_points = {name: detail.curves.get(name, Curve()) + Curve(each) for name, each in update.points.items()}
        detail = dataclasses.replace(
            detail,
            curves={**detail.curves, **new_points},
            memory=_with_sample(detail.memory, duration, memory),
            gpu_memory=_with_sample(detail.gpu_memory, duration, update.gpu_memory),
        )
        for item in update.outputs:
            detail = _with_output(detail, item)
        marks, growth = leaks.with_marks(run.live.marks, update.marks), update.growth or run.live.growth
        leak = run.leak
        if update.marks or update.growth:
            leak = leaks.diagnose(marks, state.machine.cap if state.machine else None, growth)
            leak = leak and dataclasses.replace(leak, lines=[*map(self._tidy, leak.lines)])
        saves = dict.fromkeys(run.unsaved, False) | update.saves
        run = dataclasses.replace(
            run,
            pid=update.pid or run.pid,
            duration=duration,
            peak_memory=max(run.peak_memory, update.peak),
            peak_gpu_memory=max((e for e in (run.peak_gpu_memory, update.gpu_memory) if e is not None), default=None),
            leak=leak,
            unsaved=tuple(name for name, succeeded in saves.items() if not succeeded),
            live=Live(update.progress or run.live.progress, update.idle, marks, growth),
            content=detail,
        )
        self._warn_of_a_stall(state, trial.number, update.idle)
        return self._warned(
            run, [*update.warnings, *self._shared_checkpoints(state, (trial.number, run.repeat), update)]
        )

    def _warn_of_a_stall(self, state: Snapshot, number: int, idle: float) -> None:
        stall = state.revision.limits.get("stall")
        if stall and stall >= 4 and idle > stall / 2:
            waited = f"made no progress for {format_duration(stall / 2)}"
            self._note(Notice(f"Trial {number} has {waited}, and is ended at {format_duration(stall)}.", warning=True))

    def _shared_checkpoints(self, state: Snapshot, owner: tuple[int, int], update: Update) -> list[str]:
        return [
            f"Parallel trials write their checkpoints to the same path, {path}, and so overwrite each other's. "
            "Put it under lt.current().dir."
            for path in update.checkpoints
            if self._checkpoints.setdefault(path, owner) != owner and state.workers > 1
        ]

    def _warned(self, run: Run, warnings: Iterable[str]) -> Run:
        for text in warnings:
            if text not in run.warnings and len(run.warnings) < _MOST_WARNINGS:
                self._note(Notice(text, warning=True))
                detail = run.detail.with_output(f"\nlabtrials: {text}\n")
                run = dataclasses.replace(run, warnings=(*run.warnings, text), content=detail)
        return run

    def concluded(self, state: Snapshot, trial: TrialRecord, ended: Ended) -> Run:
        result, curves = ended.result or Result("raised"), trial.run.detail.curves
        repeat = f", in repeat {trial.run.repeat}," if state.revision.repeats > 1 else ""
        verdict = self._judge.failure(trial, ended, f"Trial {trial.number}{repeat}", shown_params(state, trial))
        if verdict is None and (clause := _broken_loss(result, curves)):
            verdict = Failure("diverged", *objectives.divergence(trial.number, clause))
        run = dataclasses.replace(
            trial.run,
            status=verdict.status if verdict else "ok",
            error=self._tidy(verdict.error) if verdict and verdict.error else None,
            cause=self._tidy(verdict.cause) if verdict and verdict.cause else None,
            displaced=verdict.displaced if verdict else None,
            beside=len(state.running_runs) - 1 if verdict and verdict.displaced else 0,
            peak_memory=ended.peak,
            duration=ended.duration,
            finished=time.time(),
            leftovers=tuple(ended.leftovers),
            limits={**state.revision.limits, "cap": ended.cap} | ({"gpu_cap": ended.gpu_cap} if ended.gpu_cap else {}),
            value=result.value,
            came_back=result.summary if result.kind == "returned" else "",
            first_fit=result.first_fit,
            read_repeat=result.read_repeat,
            infeasible=result.infeasible,
            screened_at=result.screened_at if result.kind == "pruned" else 0.0,
            live=Live(),
        )
        run = with_scores(run, result, state.revision)
        if run.status == "ok":  # An earlier attempt may have reached others.
            unreached = state.fixed_suggestions(run).keys() - set(run.suggested)
            kept = {name: each for name, each in run.params.items() if name not in unreached or each is None}
            run = dataclasses.replace(run, params=kept)
        if result.kind == "returned" and not ended.complete:
            warning = f"A trial kept its score, but not all its artifacts: {how_it_died(ended)} after its result."
            run = self._warned(dataclasses.replace(run, unsaved=(*run.unsaved, "")), [warning])
        return run

    def with_doubts(self, state: Snapshot, trial: TrialRecord) -> TrialRecord:
        """A trial that has been judged, with the warnings that its score calls for."""
        warnings = _doubts(trial, state.revision)
        return trial.with_run(self._warned(trial.run, warnings)) if trial.status == "ok" else trial
