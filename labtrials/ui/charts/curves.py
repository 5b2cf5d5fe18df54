"""The charts that have a curve for each trial."""

from collections.abc import Sequence
from typing import NamedTuple

from labtrials.core.curves import Curve
from labtrials.core.trials import TrialRecord
from labtrials.core.units import MB
from labtrials.results.snapshot import Snapshot
from labtrials.ui.charts.axes import Axis
from labtrials.ui.columns import metric_order


class CurveChart(NamedTuple):
    x: Axis
    y: Axis
    curves: dict[TrialRecord, Curve]


def logged_metrics(state: Snapshot, trials: Sequence[TrialRecord]) -> list[str]:
    """The first is the one to show, unless the user chooses another."""
    return metric_order(state, list({name: None for trial in trials for name in trial.run.detail.curves}))


def metric_curves(trials: Sequence[TrialRecord], name: str) -> CurveChart:
    curves = {trial: trial.run.detail.curves.get(name, Curve()) for trial in trials}
    return CurveChart(Axis("step"), Axis(name), curves)


def memory_curves(trials: Sequence[TrialRecord], gpu: bool = False) -> CurveChart:
    curves = {trial: trial.run.detail.gpu_memory if gpu else trial.run.detail.memory for trial in trials}
    return CurveChart(Axis("seconds into the trial"), Axis("memory", "MB", MB), curves)
