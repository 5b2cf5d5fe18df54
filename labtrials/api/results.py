"""`Sweep`: the trials of a cell or function, as users see them."""

import math
import os
import warnings
from typing import TYPE_CHECKING, Any

from labtrials.analysis.advice.findings import advice
from labtrials.api import reruns
from labtrials.api.session import LabtrialsWarning, Session, say
from labtrials.api.trial import Trial
from labtrials.core.dimensions import Choice
from labtrials.core.options import read_count, read_option
from labtrials.core.suggestions import Position
from labtrials.core.trials import UNFINISHED
from labtrials.engine.study import Study
from labtrials.results import confirmation
from labtrials.results.snapshot import Snapshot
from labtrials.ui import summary, tables
from labtrials.ui.frontend import has_rich_output

if TYPE_CHECKING:
    import pandas


class Sweep:
    """The trials of one revision of a cell or function. In a notebook, it shows as its dashboard."""

    def __init__(self, session: Session) -> None:
        self._session, self._study = session, session.study

    @property
    def _state(self) -> Snapshot:
        return self._study.state

    @property
    def name(self) -> str | None:
        return self._state.revision.name

    @property
    def revision(self) -> int:
        """From 1. Changed code, data, metric or direction start the next, or go back to one that had them."""
        return self._state.revision.number

    @property
    def trials(self) -> list[Trial]:
        """All of them by number, cancelled ones too."""
        return [Trial(self._session, record) for record in self._state.trials]

    @property
    def best(self) -> Trial | None:
        """By the first objective, among the trials that keep every `require`."""
        return Trial(self._session, best) if (best := self._state.best) else None

    @property
    def df(self) -> "pandas.DataFrame":
        """A row for each trial, with its parameters and results. A parameter that it never reached is NaN."""
        import pandas

        state = self._state  # Once, since a running sweep can gain parameters.
        (names, rows), parameters = tables.table(state), tables.parameter_positions(state)
        frame = pandas.DataFrame(
            [[None if each is tables.ABSENT else each for each in row] for row in rows], columns=names
        )
        for at in parameters:
            values = [math.nan if row[at] is tables.ABSENT else row[at] for row in rows]
            if len(set(map(type, values))) > 1 or not any(each is not None for each in values):
                frame[names[at]] = pandas.Series(values, dtype=object)  # Else None and 3 would be NaN and 3.0.
        return frame

    def top(self, k: int = 3) -> list[Trial]:
        """The best `k` trials, the best first."""
        return [Trial(self._session, record) for record in self._state.ranked()[: read_count("k", k)]]

    @property
    def front(self) -> list[Trial]:
        """The trials that keep every `require` and that no other beats on all objectives, by the first of those."""
        return [Trial(self._session, record) for record in self._state.whole_front]

    def confirm(self, top: int = 3, repeats: int = 5) -> "pandas.DataFrame":
        """Runs the leaders again on fresh seeds, since a best score is partly luck. The winner becomes `best`.

        Each has a row: its `score` from the search, the mean of its fresh runs as `confirmed`, and that mean's `error`.
        """
        import pandas

        reruns.confirm(self._session, read_count("top", top), read_option("repeats", repeats))
        say(confirmation.verdict(self._state))
        frame = pandas.DataFrame(confirmation.rows(self._state), columns=confirmation.Row._fields)
        return frame.astype({"confirmed": float, "error": float})

    @property
    def advice(self) -> list[str]:
        """What its trials show, and what to do about it. It is empty when there is nothing to say."""
        return list(advice(self._state))

    @property
    def running(self) -> bool:
        return self._study.running

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the sweep has ended. Raises what a blocking sweep would. An interrupt leaves it running."""
        ended = self._session.wait(timeout, interrupt_stops=False)
        if ended:
            self._session.raise_error()
        return ended

    def stop(self) -> None:
        """Cancels the running trials, and keeps the finished ones."""
        self._study.stop()

    def more(self, n: int) -> "Sweep":
        """Runs `n` more trials, with the notebook as it is now. Refuses if its code or data have changed."""
        self._session.more(read_option("n", n))
        return self

    def explore(self) -> Any:
        """A form for the parameters, preset to the best trial, from which to run more."""
        from labtrials.ui.form import Form

        return Form(self, self._session.runnable())

    def importance(self, metric: str | None = None) -> dict[str, float]:
        """Each parameter's share in how the score varies, or another metric, largest first. The shares add up to 1."""
        from labtrials.analysis.importance import importance

        return importance(self._state, metric)

    def plot(self, kind: str = "curves", metric: str | None = None) -> Any:
        """A plotly figure: curves, memory, best, parameters, parallel, importance or pareto.

        `metric` takes the score's place, or in pareto goes against it.
        """
        from labtrials.ui.figures import plotly_figure

        return plotly_figure(self._state, kind, metric)

    def to_hyperopt(self) -> Any:
        """A `hyperopt.Trials` of the finished trials that count. A maximised score is negated."""
        from labtrials.search.hyperopt_search import as_trials

        (state := self._state).refuse_if_from_fmin()
        axes, entries = state.searched.axes, []
        for trial in state.trials:
            if trial.status in UNFINISHED or not state.counts(trial) or not state.space.contains(trial.point):
                continue
            ran = state.point_that_ran(trial)
            for name, (key, own) in state.suggestions(trial.runs).items():
                if isinstance(axes[name].dimension, Position):  # hyperopt has the value, and not how far along it is.
                    ran = ran | {name: own.index_of(key) if isinstance(own, Choice) and own.contains(key) else key}
            # hyperopt has a choice by its index, which a value that shrink made up lacks.
            if all(
                axes[name].dimension.contains(key)
                for name, key in ran.items()
                if isinstance(axes[name].dimension, Choice)
            ):
                entries.append((trial.number, ran, state.loss(trial)))
            else:
                entries.append((trial.number, state.point_drawn(trial), None))
                text = "A trial that shrink took outside its choice is exported as failed at the option that it drew."
                warnings.warn(text, LabtrialsWarning, stacklevel=2)
        return as_trials(axes, entries)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """The table of `df`. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
        tables.write_csv(self._state, path)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """The dashboard as one file that works offline."""
        from labtrials.ui.report import write_report

        write_report(self._study, path)

    def __repr__(self) -> str:
        return f"<{summary.report(self._state)}>"

    def _ipython_display_(self) -> None:
        if not has_rich_output():
            print(repr(self))
            return
        from labtrials.ui.dashboard import show_dashboard

        show_dashboard(self._study, self._session.launcher)

    def __reduce__(self) -> tuple[Any, ...]:
        return _detached, (self._study,)

    def _fingerprint_(self) -> Any:
        return self.best


def _detached(study: Study) -> Sweep:
    return Sweep(Session(study))
