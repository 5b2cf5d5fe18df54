"""The score charts as parts of the dashboard's messages. A trial's place in them goes with its row, once."""

import collections
from collections.abc import Sequence
from typing import Any

from labtrials.core.plain import is_plain_number
from labtrials.core.trials import TrialRecord
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.ui.charts import scores
from labtrials.ui.charts.axes import categories
from labtrials.ui.charts.clock import Clock
from labtrials.ui.rows import cell, rounded


class LiveCharts:
    """It remembers what the page has been sent."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.frames: list[dict[str, Any]] = []
        """Each chart without its trials. The page takes the first two for "Best so far", and the rest for "Front"."""
        self._goals: object = None
        self._leaders: dict[int, TrialRecord] = {}
        """The trials that are on a line or on the front, by number."""
        self._sent_marks: dict[int, dict[str, Any]] = {}
        self._values: dict[str, set[float | str]] = collections.defaultdict(set)
        self._with_text: set[str] = set()
        self._sent_categories: dict[str, set[float | str]] = {}

    def _charts(self, state: Snapshot, trials: Sequence[TrialRecord]) -> list[scores.ScoreChart]:
        revision = state.revision
        memory = scores.against_metric(state, trials, "peak_memory")
        trade_offs = [scores.against_metric(state, trials, name) for name in revision.other_metrics]
        if revision.require and not trade_offs:
            trade_offs = [scores.against_number(state, trials)._replace(title=f"{memory.y.title} against trial")]
        memory = memory._replace(title=f"{memory.y.title} against memory")
        return [scores.against_time(state, trials, self.clock), memory, *trade_offs]

    def new_marks(self, state: Snapshot, changed: Sequence[TrialRecord]) -> dict[int, dict[str, Any]]:
        """The fields to add to rows, by trial, where they differ from what was sent."""
        goals = (state.revision.metrics, state.revision.objectives, state.revision.require)
        times_moved = self.clock.add(changed)
        leader_changed = any(trial.number in self._leaders for trial in changed)
        if times_moved or leader_changed or goals != self._goals:
            changed, self._goals, self._leaders = state.trials, goals, {}
        trials, front = list(changed), set()
        if any(map(state.is_scored, changed)):
            # A trial that was beaten stays beaten, so only the leaders need to be held against the new ones.
            trials += self._leaders.values()
            self._leaders = {}
            if len(state.revision.objectives) > 1:
                front = set(state.on_the_front(trials))  # `whole_front` would go through all trials.

        charts = self._charts(state, trials)
        self.frames = [
            {"title": chart.title, "x": chart.x._asdict(), "sign": chart.sign, "limits": chart.limits}
            for chart in charts
        ]
        places = [{dot.trial: rounded(dot.x, 7) for dot in chart.dots + chart.breaking} for chart in charts]
        lines = [{dot.trial for dot in chart.line} for chart in charts]
        news = {}
        for trial in trials:
            standing = scores.standing(state, trial)
            marks = {
                "standing": standing,
                "start": round(self.clock.seconds_at(trial.started), 2),
                "x": [place.get(trial) for place in places],
                "lines": [index for index, line in enumerate(lines) if trial in line],
                "front": trial in front,
            }
            if marks["lines"] or marks["front"]:
                self._leaders[trial.number] = trial
            if marks != self._sent_marks.get(trial.number):
                news[trial.number] = self._sent_marks[trial.number] = marks
        return news

    def new_categories(
        self, state: Snapshot, changed: Sequence[TrialRecord], columns: Sequence[dict[str, Any]]
    ) -> list[tuple[str, int, float | str]]:
        """Each entry has a parameter's name, a position in the page's list of its values, and what to insert there."""
        grown = set()
        for trial in changed:
            for name, value in shown_params(state, trial).items():
                if cell(value) not in self._values[name]:
                    self._values[name].add(cell(value))
                    grown.add(name)
                    if not is_plain_number(cell(value)):
                        self._with_text.add(name)
        news = []
        for column in columns:
            name = column["name"]
            # A range of numbers grows with every trial, and must not be gone through each time.
            has_categories = column["choice"] or name in self._with_text
            if has_categories and (name in grown or name not in self._sent_categories):
                order, sent = categories(column, self._values[name]), self._sent_categories.get(name, ())
                news += [(name, at, value) for at, value in enumerate(order) if value not in sent]
                self._sent_categories[name] = set(order)
        return news
