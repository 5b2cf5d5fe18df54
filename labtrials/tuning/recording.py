"""Writing what the workers report into the records."""

import dataclasses

from labtrials.core.errors import TrialError
from labtrials.core.messages import Display, Ended, Result, Text, Update
from labtrials.core.records import Curve, Detail, Record
from labtrials.core.thinning import thin
from labtrials.core.units import format_duration
from labtrials.tuning import leaks, objectives
from labtrials.tuning.study import Live, Study
from labtrials.tuning.verdicts import Judge, Verdict, how_it_died

_MEMORY_POINTS = 2000
_KEPT_DISPLAYS, _KEPT_DISPLAY_BYTES = 8, 500_000


def _add_sample(curve: Curve, seconds: float, size: int) -> None:
    curve.extend([(seconds, size)])
    if len(curve) > _MEMORY_POINTS:
        thinned = Curve((curve.steps[index], curve.values[index]) for index in thin(curve.values, _MEMORY_POINTS // 2))
        curve.steps, curve.values = thinned.steps, thinned.values


def _keep_display(detail: Detail, display: Display) -> None:
    if display.data is None:
        detail.displays.clear()
        return
    others = [each for each in detail.displays if not display.display_id or each["id"] != display.display_id]
    detail.displays = [*others, {"data": display.data, "id": display.display_id}][-_KEPT_DISPLAYS:]
    while len(str(detail.displays)) > _KEPT_DISPLAY_BYTES:
        del detail.displays[0]


class Recorder:
    def __init__(self, study: Study) -> None:
        assert study.source
        self._study, self._tidy = study, study.source.tidy
        self._judge = Judge(study.options, magic=study.source.job.needs_shell)
        self._checkpoints: dict[str, int] = {}

    def update(self, record: Record, update: Update) -> None:
        study, detail, live = self._study, record.detail, self._study.live[record.number]
        record.pid = update.pid or record.pid
        record.peak_memory = max(record.peak_memory, update.peak)
        live.progress, live.idle = update.progress or live.progress, update.idle
        for name, points in update.points.items():
            detail.curves.setdefault(name, Curve()).extend(points)
        if update.memory:
            record.duration, live.memory = update.memory
            _add_sample(detail.memory, *update.memory)
        if update.gpu_memory is not None:
            record.peak_gpu_memory = max(record.peak_gpu_memory or 0, update.gpu_memory)
            _add_sample(detail.gpu_memory, record.duration, update.gpu_memory)
        for item in update.outputs:
            if isinstance(item, Text):
                detail.write(item.text)
            else:
                _keep_display(detail, item)
            for listener in study.listeners:
                listener.output(record, item)
        self._diagnose(record, live, update)
        for listener in study.listeners:
            listener.changed(record)

    def _diagnose(self, record: Record, live: Live, update: Update) -> None:
        study = self._study
        if update.marks or update.growth:
            leaks.add_marks(live.marks, update.marks)
            live.growth = update.growth or live.growth
            leak = leaks.diagnose(live.marks, study.machine.cap if study.machine else None, live.growth)
            record.leak = leak and dataclasses.replace(leak, lines=[*map(self._tidy, leak.lines)])
        for text in update.warnings:
            self._warn(record, text)
        for path in update.checkpoints:
            if self._checkpoints.setdefault(path, record.number) != record.number and study.workers > 1:
                self._warn(
                    record,
                    f"Parallel trials write their Keras checkpoints to the same path, {path}, and so overwrite "
                    "each other's. Put it under lt.current().dir.",
                )
        stall = study.options.stall
        if stall and stall >= 4 and update.idle > stall / 2:
            waited = f"made no progress for {format_duration(stall / 2)}"
            study.note(f"Trial {record.number} has {waited}, and is ended at {format_duration(stall)}.", warning=True)

    def _warn(self, record: Record, text: str) -> None:
        if text not in record.warnings and len(record.warnings) < 20:
            record.warnings.append(text)
            record.detail.write(f"\nlabtrials: {text}\n")
            self._study.note(text, warning=True)

    def conclude(self, record: Record, ended: Ended) -> TrialError | None:
        """Gives the record its status. Returns an error if there is no point in going on."""
        record.peak_memory, record.duration, record.leftovers = ended.peak, ended.duration, ended.leftovers
        record.limits = self._study.revision.limits | {"cap": ended.cap}
        verdict, fatal = self._judge.failure(record, ended), None
        if verdict is None:
            assert ended.result
            verdict = self._score(record, ended.result)
            if verdict.cause == "no score" and not any(each.status == "ok" for each in self._study.records):
                fatal = TrialError(f"{verdict.error} The sweep was stopped.")
            if not ended.complete:
                self._warn(
                    record, f"A trial kept its score, but not all its artifacts: {how_it_died(ended)} after its result."
                )
        record.status = verdict.status
        record.error, record.cause = (text and self._tidy(text) for text in (verdict.error, verdict.cause))
        return fatal

    def _score(self, record: Record, result: Result) -> Verdict:
        revision, curves = self._study.revision, record.detail.curves
        score = objectives.find_score(
            result, curves, revision.metric, None if revision.single else revision.found_metric
        )
        record.value = result.value
        if clause := objectives.divergence(score, result, curves):
            advice = "Try a lower learning rate, or check the data for NaN."
            return Verdict("diverged", f"Trial {record.number} diverged: {clause}. {advice}", "NaN or infinite")
        if score is None:
            lack = objectives.missing_metric(self._study.metric, result, curves)
            if not revision.single:
                return Verdict("failed", f"Trial {record.number} {lack}", "no score")
            if revision.metric:
                self._warn(record, f"The run {lack}")
            return Verdict("ok")
        record.score, record.metric, revision.found_metric = score.value, score.metric, score.metric
        if score.logged and result.fits > 1:
            self._warn(
                record,
                f"The trial calls fit more than once, and its score is the logged {score.metric}: only the last fit "
                "counts. To use them all, compute the score and return it.",
            )
        return Verdict("ok")
