"""`Sweep`: the trials of a cell or function, as users see them."""

import itertools
import math
import os
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import labtrials
from labtrials.analysis.advice.findings import advice
from labtrials.api import option_help
from labtrials.api.trial import Trial, read_values
from labtrials.core import entry_points
from labtrials.core.errors import LabtrialsWarning, SetupError, StoreError
from labtrials.core.options import read_count, read_option
from labtrials.engine import confirming, extending, launch
from labtrials.engine.commands import Blended
from labtrials.engine.study import Study, restore_study
from labtrials.results import confirmation, tables
from labtrials.results.snapshot import BlendSummary, Snapshot
from labtrials.ui import console, summary
from labtrials.ui.frontend import has_rich_output
from labtrials.ui.tables import write_csv

if TYPE_CHECKING:
    import pandas

    from labtrials.api.blend import Blend

_sweeps: "weakref.WeakValueDictionary[int, Sweep]" = weakref.WeakValueDictionary()
"""By the identity of their studies, which they keep alive."""


def _frame(table: tables.Table) -> "pandas.DataFrame":
    import pandas

    columns = dict[str, Any](table.columns)
    for name in table.parameters.values():
        values = [math.nan if value is tables.ABSENT else value for value in columns[name]]
        is_mixed = len(set(map(type, values))) > 1 or all(value is None for value in values)
        columns[name] = pandas.Series(values, dtype=object) if is_mixed else values  # Else None and 3 become floats.
    if "score" in columns:
        columns["score"] = pandas.Series(columns["score"], dtype=float)
    return pandas.DataFrame(columns)


class Sweep:
    """The trials of one revision of a cell or function. In a notebook, it shows as its dashboard."""

    def __init__(self, study: Study) -> None:
        self._study = study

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
        return [Trial(self._study, record) for record in self._state.trials]

    @property
    def best(self) -> Trial | None:
        """By the first objective, among the trials that keep every `require`."""
        best = self._state.best
        return Trial(self._study, best) if best else None

    @property
    def baseline(self) -> Trial | None:
        """The trial that ran the setting which was given as `baseline`."""
        baseline = self._state.baseline
        return Trial(self._study, baseline) if baseline else None

    @property
    def df(self) -> "pandas.DataFrame":
        """A row for each trial, with its parameters and results. A parameter that it never reached is NaN.

        `rank` is 1 for `best`. A row that cannot be ranked has a `note` that says why.
        """
        return _frame(tables.of_trials(self._state))

    @property
    def runs(self) -> "pandas.DataFrame":
        """A row for each run: each repeat of each trial, and each of its confirmations."""
        return _frame(tables.of_runs(self._state))

    def top(self, k: int = 3) -> list[Trial]:
        """The best `k` trials, the best first."""
        return [Trial(self._study, record) for record in self._state.ranked()[: read_count("k", k)]]

    @property
    def front(self) -> list[Trial]:
        """The trials that keep every `require` and that no other beats on all objectives, by the first of those."""
        return [Trial(self._study, record) for record in self._state.whole_front]

    def confirm(self, top: int = 3, repeats: int = 5) -> "pandas.DataFrame":
        """Runs the leaders again on fresh seeds, since a best score is partly luck. The winner becomes `best`.

        Each leader has a row: its `score` from the search, the mean of all its fresh runs as `confirmed`,
        and that mean's `error`. Another call adds to those runs.
        """
        import pandas

        study, top, repeats = self._study, read_count("top", top), read_option("repeats", repeats)
        work = confirming.begin_confirmation(study, top, repeats, console.say)
        with study.stopped_on_error("confirm"):
            console.attend(study)
            console.wait(study, "confirm")
        study.update_its_twins()
        for doubt in confirming.doubts_after(study, work):
            warnings.warn(doubt, LabtrialsWarning, stacklevel=2)
        console.say(confirmation.verdict(self._state))
        frame = pandas.DataFrame(
            confirmation.rows(self._state, work.repeats_by_trial), columns=confirmation.Row._fields
        )
        return frame.astype({"confirmed": float, "error": float})

    def _kept(self, name: str, most: int | None) -> dict[Trial, list[Any]]:
        if not isinstance(name, str):
            raise SetupError(f"An artifact goes by its name, as in 'valid_pred', and not by {name!r:.80}.")
        ranked = [Trial(self._study, record) for record in self._state.ranked()]
        if not ranked:
            raise StoreError(f"No trial has a score, so none has a {name!r} to collect.")
        holders = list(itertools.islice((trial for trial in ranked if trial._has(name)), most))
        return {trial: trial._load_all(name) for trial in holders or ranked[:1]}  # Loading says what is missing.

    def collect(self, name: str, top: int | None = None) -> dict[int, Any]:
        """An artifact of each ranked trial that has it, by trial number, the best first.

        With `repeats`, each is a list by repeat. This unpickles: load only from stores that you trust.
        """
        kept = self._kept(name, None if top is None else read_count("top", top))
        return {trial.number: repeats if len(repeats) > 1 else repeats[0] for trial, repeats in kept.items()}

    def ensemble(self, name: str, loss: Callable[[Any], Any]) -> "Blend":
        """Blends the trials that kept these predictions, with the weights that make `loss(predictions)` least.

        With `repeats`, the function gets a list by repeat. The blend has `weights`, `loss`, `average(name)`, and with
        a kept "model", `predict` and `predict_proba`.
        """
        from labtrials.api import blend

        scored = len(self._state.scored)
        made, in_words = blend.blend_of(self._kept(name, blend.MOST_CANDIDATES), name, loss)
        self._study.controller.call(Blended(BlendSummary(in_words, made.weights, scored)))
        self._study.observers.follow()
        return made

    @property
    def advice(self) -> list[str]:
        """What its trials show, and what to do about it. It is empty when there is nothing to say."""
        return list(advice(self._state))

    @property
    def running(self) -> bool:
        return self._study.running

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the sweep has ended. Raises what a blocking sweep would. An interrupt leaves it running."""
        ended = console.wait(self._study, timeout=timeout, interrupt_stops=False)
        if ended:
            self._study.raise_error()
        return ended

    def stop(self) -> None:
        """Cancels the running trials, and keeps the finished ones. It also stops a sweep that runs elsewhere."""
        self._study.stop_wherever_it_runs()

    def delete(self) -> None:
        """Removes it from its store, with all its revisions and artifacts. It is refused while the sweep runs."""
        self._study.delete()

    @option_help.with_options(entry_points.EXTEND.takes)
    def extend(self, params: Mapping[str, Any], top: int = 3, **options: Any) -> list[Trial]:
        """Trains the leaders further from where they ended, as in `extend({"epochs": 60})`.

        `params` has the new length in all, under any name that `rerun` could replace. The leaders must have kept their
        models, or their own checkpoints. The new trials come best first, and are ranked only among themselves.
        """
        entry_points.EXTEND.check(options)
        study = self._study
        numbers, has_begun = extending.begin(study, read_values(params), read_count("top", top), options, console.say)
        if has_begun:
            with study.stopped_on_error("refit"):
                console.attend(study)
                console.wait(study, "refit")
        trials, doubts = extending.outcome(study, numbers, has_begun)
        for doubt in doubts:
            warnings.warn(doubt, LabtrialsWarning, stacklevel=2)
        return [Trial(study, record) for record in trials]

    def more(self, n: int) -> "Sweep":
        """Runs `n` more trials, with the notebook as it is now. Refuses if its code or data have changed."""
        study, was_running = self._study, self._study.running
        is_attended = bool(study.options and not study.options.background)
        launch.more(study, read_option("n", n), say=console.say)
        with study.stopped_on_error():
            console.attend(study, show=not was_running)
            if is_attended:
                console.wait(study)
                study.raise_error()
        return self

    def explore(self) -> Any:
        """A form for the parameters, preset to the best trial, from which to run more."""
        from labtrials.ui.form import Form

        return Form(self, self._study)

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
        from labtrials.adapters.hyperopt.export import to_trials

        return to_trials(self._state)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """The table of `df`. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
        write_csv(self._state, path)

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

        show_dashboard(self._study)

    def __reduce__(self) -> tuple[Any, ...]:
        return labtrials._restore, ("sweep", self._study)

    def _fingerprint_(self) -> Any:
        return self.best


def sweep_of(study: Study) -> Sweep:
    """Always the same one, so that `lt.last()` is the sweep that a call returned."""
    return _sweeps.setdefault(id(study), Sweep(study))


def restore(kind: str, *parts: Any) -> Any:
    """Makes what was pickled."""
    if kind == "blend":
        from labtrials.api.blend import Blend

        return Blend(dict(parts[0]), parts[1])
    if kind == "study":
        return restore_study(*parts)
    return Sweep(parts[0]) if kind == "sweep" else Trial(parts[0], parts[0].state.trial(parts[1]))


_detached = Sweep
"""A `Sweep` that was pickled in format 1 or 2 is made by this name."""
