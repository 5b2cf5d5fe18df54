"""`Trial`: one setting and what came of it, as users see it."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import labtrials
from labtrials.api import option_help
from labtrials.core import entry_points
from labtrials.core.errors import SetupError, StoreError, TrialError, did_you_mean
from labtrials.core.trials import BAD, Attempt, Leak, TrialRecord
from labtrials.core.units import format_params
from labtrials.engine.refits import begin_refit
from labtrials.engine.study import Study
from labtrials.results.labels import shown_params
from labtrials.scoring import objectives
from labtrials.transfer import artifacts
from labtrials.ui import console, summary


def read_values(params: Any) -> Mapping[str, Any]:
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise SetupError(f"params must be a dict of names, as in {{'epochs': 100}}, not {params!r:.80}.")
    return params


class _Shown:
    def __init__(self, data: Mapping[str, Any]) -> None:
        self.data = dict(data)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return self.data

    def __repr__(self) -> str:
        return str(self.data.get("text/plain", f"<A display of {', '.join(self.data)}>"))


class Trial:
    """One run of a cell or function. While it runs, its attributes follow it."""

    def __init__(self, study: Study, record: TrialRecord) -> None:
        self._study, self._number = study, record.number

    @property
    def _record(self) -> TrialRecord:
        record = self._study.state.trial(self._number)
        assert record
        return record

    @property
    def number(self) -> int:
        return self._number

    @property
    def params(self) -> dict[str, Any]:
        """The values that it ran with. An option that the kernel does not have is given by its label."""
        return copy.deepcopy(self._record.params) | dict(self._study.objects_of(self._record))

    @property
    def status(self) -> str:
        """pending, running, ok, pruned, failed, diverged, crashed, oom, timeout, stalled or cancelled."""
        return self._record.status

    @property
    def score(self) -> float | None:
        return self._record.score

    @property
    def scores(self) -> list[float]:
        """That of each repeat which has one. `score` is their mean."""
        return list(objectives.repeat_scores(self._record, self._study.state.revision).values())

    @property
    def score_error(self) -> float | None:
        """The standard error of that mean; None for one repeat."""
        return objectives.standard_error(self.scores)

    @property
    def results(self) -> dict[str, float]:
        """The numbers that it returned or its cell assigned, and each logged metric at the scored step."""
        return objectives.results(self._record, self._study.state.revision)

    @property
    def dir(self) -> Path:
        """The folder that was its `lt.current().dir`. That of repeat `r` has `.r` after its name."""
        return self._study.folders.files(self._number)

    @property
    def value(self) -> Any:
        """What it returned, if that is plain data of up to 1 MB. Of a dict, the entries that are, and small arrays."""
        return copy.deepcopy(self._record.run.value)

    @property
    def metrics(self) -> dict[str, list[tuple[float, float]]]:
        """What it logged: `{name: [(step, value), ...]}`."""
        return {name: curve.points() for name, curve in self._record.run.detail.curves.items()}

    @property
    def peak_memory(self) -> int:
        """The most that it and its descendants added to the machine, in bytes."""
        return self._record.peak_memory

    @property
    def peak_gpu_memory(self) -> int | None:
        """In bytes; None if no device was measured."""
        return self._record.peak_gpu_memory

    @property
    def duration(self) -> float:
        """In seconds, for all its repeats."""
        return self._record.duration

    @property
    def pid(self) -> int | None:
        return self._record.run.pid

    @property
    def seed(self) -> int:
        return self._record.runs[0].seed

    @property
    def output(self) -> str:
        """What it printed: the start and the end, if that was a lot."""
        return self._record.run.detail.output

    @property
    def displays(self) -> list[Any]:
        """What it showed, such as its figures, each ready for `display`."""
        return [_Shown(display["data"]) for display in self._record.run.detail.displays]

    @property
    def error(self) -> str | None:
        """The cause, the traceback or stacks, and what to try."""
        return self._record.error

    @property
    def leftovers(self) -> list[str]:
        """The processes and threads that were still there at its end, and were ended."""
        return list(self._record.run.leftovers)

    @property
    def leak(self) -> Leak | None:
        """A finding with `bytes_per_step`, if something grew steadily."""
        return next(filter(None, (run.leak for run in self._record.current)), None)

    @property
    def attempts(self) -> list[Attempt]:
        """Each with `params`, `status`, `peak_memory` and `duration`. `shrink` makes several, and so can `prune`."""
        return copy.deepcopy(self._record.attempts)

    @property
    def code(self) -> str:
        """The source of the cell or function."""
        return self._record.code or self._study.state.revision.code

    def load(self, name: str, repeat: int = 0) -> Any:
        """An artifact from `keep` or `lt.save`. This unpickles: load only from stores that you trust."""
        if repeat not in range(count := len(self._record.current)):
            raise StoreError(f"Trial {self.number} has no repeat {repeat!r}. It has {count}, counted from 0.")
        folder = self._study.folders.artifacts(self._number, int(repeat))
        if artifacts.exists(folder, name):
            return artifacts.read(folder, name)
        names = artifacts.names(folder)
        reason = f"It has: {', '.join(names)}.{did_you_mean(name, names)} " if names else ""
        if not did_you_mean(name, names):
            reason += "Artifacts come from keep or lt.save, and large ones stay for the best keep_best trials only."
            reason += f" trial.rerun(keep={name!r}).load({name!r}) makes it, if that is a variable of the trial."
        unsaved = [
            text for text in self._record.current[int(repeat)].warnings if repr(name) in text or "artifacts" in text
        ]
        raise StoreError(f"Trial {self.number} has no artifact {name!r}. {' '.join(unsaved) or reason}")

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Writes its parameters, artifacts and files, for use without labtrials or the notebook. Returns the folder.

        It has `params.json`, `requirements.txt`, and `trial.json` with the score and the line that loads each artifact.
        """
        from labtrials.api.exporting import export

        export(self._study, self._record, path := Path(folder).expanduser())
        return path

    def _has(self, name: str) -> bool:
        folders = (self._study.folders.artifacts(self._number, run.repeat) for run in self._record.current)
        return all(artifacts.exists(folder, name) for folder in folders)

    def _load_all(self, name: str) -> list[Any]:
        return [self.load(name, run.repeat) for run in self._record.current]

    @option_help.with_options(entry_points.RERUN.takes)
    def rerun(self, params: Mapping[str, Any] | None = None, **options: Any) -> "Trial":
        """Runs it again with the same seed, as in `best.rerun({"epochs": 100, "X": X_all}, keep="model")`.

        `params` replaces parameters, a function's other arguments, a cell's constants, or globals that it reads, and
        with a name such as "cfg.epochs", a key or field of one. With params or options, the new trial is a refit: it
        is stored with the sweep, keeps its artifacts, and is never the best. It raises `TrialError` if it fails.
        """
        values = read_values({} if params is None else params)
        entry_points.RERUN.check(options)
        given = {name: value for name, value in options.items() if name in entry_points.RUN_OPTIONS}
        study, number = begin_refit(self._study, self._record, values, given, console.say)
        with study.stopped_on_error("refit"):
            console.attend(study)
            console.wait(study, "refit")
        record = study.state.trial(number)
        assert record
        is_to_be_looked_at = self.status in BAD and not values  # It is run again to see why it fails.
        has_failed = record.status == "cancelled" or (record.status in BAD and not is_to_be_looked_at)
        study.raise_error("refit", TrialError(record.error or "The rerun was stopped.") if has_failed else None)
        return Trial(study, record)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and (other._study, other._number) == (self._study, self._number)

    def __hash__(self) -> int:
        return hash((self._study, self._number))

    def __repr__(self) -> str:
        shown = format_params(shown_params(self._study.state, self._record))
        params = shown and f"; {shown}"
        return f"<Trial {self.number}: {summary.run_line(self._record)}{params}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return labtrials._restore, ("trial", self._study, self._number)

    def _fingerprint_(self) -> Any:
        return self._record.number, self._record.params, self._record.run.seed, self._record.score
