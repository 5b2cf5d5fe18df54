"""`Sweep`: the trials of a cell or function, as users see them."""

import os
from typing import TYPE_CHECKING, Any

from labtrials.api.session import Session
from labtrials.api.trial import Trial
from labtrials.core.gate import GATE
from labtrials.core.options import read_option
from labtrials.core.records import UNFINISHED
from labtrials.tuning.study import Study
from labtrials.ui import summary, tables
from labtrials.ui.frontend import has_widgets

if TYPE_CHECKING:
    import pandas


class Sweep:
    """The trials of one revision of a cell or function. In a notebook, it shows as its dashboard."""

    def __init__(self, session: Session) -> None:
        self._session, self._study = session, session.study

    @property
    def name(self) -> str | None:
        return self._study.revision.name

    @property
    def revision(self) -> int:
        """From 1. Changed code, data, metric or direction start the next."""
        return self._study.revision.number

    @property
    def trials(self) -> list[Trial]:
        """All of them by number, cancelled ones too."""
        with GATE:
            return [Trial(self._study, record) for record in self._study.records]

    @property
    def best(self) -> Trial | None:
        with GATE:
            return Trial(self._study, self._study.best) if self._study.best else None

    @property
    def df(self) -> "pandas.DataFrame":
        """A row for each trial."""
        import pandas

        columns, rows = tables.table(self._study)
        return pandas.DataFrame(rows, columns=columns)

    @property
    def running(self) -> bool:
        return self._session.running

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the sweep has ended. Raises what a blocking sweep would. An interrupt leaves it running."""
        ended = self._session.wait(timeout, interrupt_stops=False)
        if ended:
            self._session.raise_error()
        return ended

    def stop(self) -> None:
        """Cancels the running trials, and keeps the finished ones."""
        self._session.stop()

    def more(self, n: int) -> "Sweep":
        """Runs `n` more trials, with the notebook as it is now. Refuses if its code or data have changed."""
        self._session.more(read_option("n", n), show=True)
        if not self._study.options.background:
            self._session.wait()
            self._session.raise_error()
        return self

    def explore(self) -> Any:
        """A form for the parameters, preset to the best trial, from which to run more."""
        from labtrials.ui.form import Explorer

        return Explorer(self)

    def importance(self) -> dict[str, float]:
        """Each parameter's share in how the score varies, largest first. The shares add up to 1."""
        from labtrials.tuning.importance import importance

        return importance(self._study)

    def plot(self, kind: str = "curves", metric: str | None = None) -> Any:
        """A plotly figure: curves (of `metric`), memory, best, parameters, parallel, importance or pareto."""
        from labtrials.ui.figures import plotly_figure

        return plotly_figure(self._study, kind, metric)

    def to_hyperopt(self) -> Any:
        """A `hyperopt.Trials` of the finished trials that count. A maximised score is negated."""
        from labtrials.search.hyperopt_search import as_trials

        study = self._study
        study.refuse_if_from_fmin()
        with GATE:
            records = [each for each in study.records if each.status not in UNFINISHED and study.counts(each)]
            inside = [each for each in records if study.space.contains(each.point)]
        return as_trials(study.space.axes, [(each.number, each.point, study.loss(each)) for each in inside])

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """The table of `df`. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
        tables.write_csv(self._study, path)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """The dashboard as one file that works offline."""
        from labtrials.ui.report import write_report

        write_report(self._study, path)

    def __repr__(self) -> str:
        with GATE:
            return f"<{summary.report(self._study)}>"

    def _ipython_display_(self) -> None:
        if not has_widgets():
            print(repr(self))
            return
        from labtrials.ui.dashboard import show_dashboard

        show_dashboard(self._session)

    def __reduce__(self) -> tuple[Any, ...]:
        return _detached, (self._study,)

    def _fingerprint_(self) -> Any:
        return self.best


def _detached(study: Study) -> Sweep:
    return Sweep(Session(study))
