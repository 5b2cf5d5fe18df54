"""Makes a source of the cross-validation of a scikit-learn estimator. Each fold is a repeat."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labtrials.adapters.sklearn import ensembles
from labtrials.adapters.sklearn.distributions import Distributions
from labtrials.core.errors import TrialError
from labtrials.core.jobs import Job
from labtrials.core.messages import RunSpec
from labtrials.core.space import Space
from labtrials.core.trials import BAD, Run
from labtrials.sources.outcome import Outcome, OutcomeWriter
from labtrials.sources.source import Probe, Source, add_options, as_source
from labtrials.transfer.fingerprint import Hasher
from labtrials.worker import reporting

Task = tuple[Any, tuple[Any, ...], dict[str, Any]]
"""A call of scikit-learn's `_fit_and_score`, as it hands one to joblib."""

_MOST_WARNINGS = 100
_SIDES = ("test", "train")
_PER_CALL = ("train", "test", "parameters", "split_progress", "candidate_progress", "caller", "callback_ctx")


def _fit_error(trace: str) -> TrialError:
    """scikit-learn keeps only a failed fit's traceback. Failures are grouped by their class, so it gets that name."""
    raised = re.findall(r"^(?:\w+\.)*(\w+(?:Error|Exception|Warning))(?:: (.*))?$", trace, re.MULTILINE)
    name, message = raised[-1] if raised else ("TrialError", trace.strip().splitlines()[-1])
    error: TrialError = type(name, (TrialError,), {})(f"{message}\n\n{trace[-1500:]}")
    return error


@dataclass
class FoldJob(Job):
    fit_and_score: Callable[..., Any]
    clone: Callable[[Any], Any]
    estimator: Any
    data: tuple[Any, ...]
    splits: list[tuple[Any, Any]]
    keywords: dict[str, Any]
    distributions: Distributions
    tuned: str | None
    """Names the scorer that is tuned, if there are several. None means the first."""
    outcomes: OutcomeWriter
    keeps_predictions: bool = False

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        trial = reporting.current()
        assert trial
        train, test = self.splits[trial.repeat]
        values = self.distributions.values(spec.point) | dict(self.replacements.own)
        # This variable's name marks the frame below which a traceback is the user's.
        _labtrials_trial_code_ = {"train": train, "test": test, "parameters": values}
        keywords = self.keywords | {"return_estimator": self.keeps_predictions}
        with self.outcomes.of_errors(spec), warnings.catch_warnings(record=True) as warned:
            result = self.fit_and_score(self.clone(self.estimator), *self.data, **_labtrials_trial_code_, **keywords)
        if warned:
            self._hand_on(spec, warned)
        error = result["fit_error"]
        if error:
            raise _fit_error(error)
        if self.keeps_predictions:
            X, y = self.data
            reporting.save(ensembles.PREDICTIONS, ensembles.predictions_of(result["estimator"], X, y, test))
        return self._metrics(result)

    def _metrics(self, result: dict[str, Any]) -> dict[str, Any]:
        """Flattens the result of `_fit_and_score`, with the tuned scorer's value as `score`."""
        numbers = {name: result[name] for name in ("fit_time", "score_time")}
        tested = result["test_scores"]
        if not isinstance(tested, dict):
            if "train_scores" in result:
                numbers["train_score"] = result["train_scores"]
            return {"score": tested, **numbers}
        for side in _SIDES:
            for name, score in result.get(f"{side}_scores", {}).items():
                numbers[f"{side}_{name}"] = score
        return {"score": tested.get(self.tuned, next(iter(tested.values()))), **numbers}

    def _hand_on(self, spec: RunSpec, warned: Sequence[warnings.WarningMessage]) -> None:
        """Sends the warnings to the kernel, which raises them again, and prints them in the trial's output."""
        plain = [(str(item.message), item.category, item.filename, item.lineno) for item in warned[:_MOST_WARNINGS]]
        for warning in plain:
            print(warnings.formatwarning(*warning), end="", file=sys.stderr)
        self.outcomes.write(spec, Outcome(result={"warnings": plain}))

    def variables(self) -> Mapping[str, Any]:
        return {}

    def imports(self) -> Iterable[str]:
        return [self.fit_and_score.__module__]


def as_result(run: Run, like: Run | None, error_score: Any, with_train: bool) -> dict[str, Any]:
    """Rebuilds the result of `_fit_and_score`. `like` is a run that succeeded, and gives the scorers' names."""
    scorers = [name.removeprefix("test_") for name in like.returned if name.startswith("test_")] if like else []
    # If a bad run returned something, a scorer failed and the fit did not.
    fit_failed = run.status in BAD and not run.returned
    missing = error_score if fit_failed and error_score != "raise" else float("nan")
    result: dict[str, Any] = {name: run.returned.get(name, 0.0) for name in ("fit_time", "score_time")}
    sides = _SIDES if with_train else ("test",)
    for side in sides:
        if scorers:
            result[f"{side}_scores"] = {name: run.returned.get(f"{side}_{name}", missing) for name in scorers}
        else:
            result[f"{side}_scores"] = run.returned.get("score" if side == "test" else "train_score", missing)
    # The trial's own headline is left out, so that scikit-learn counts like failures together.
    error = (run.error or "").partition("\n\n")[2] if run.status == "failed" else None
    result["fit_error"] = (error or run.error) if fit_failed else None
    return result


class FoldSource(Source):
    single = False
    seeds_its_repeats = False  # They are folds, and must score as they do under scikit-learn.
    learns_only_with = ("the data",)  # Inside a cross-validation, an earlier revision was scored on today's test rows.
    tuner = "sklearn"

    def __init__(
        self,
        tasks: Sequence[Task],
        distributions: Distributions,
        clone: Callable[[Any], Any],
        tuned: str | None,
        blends: bool,
    ) -> None:
        wrapped, (estimator, *data), keywords = tasks[0]
        shared = {name: value for name, value in keywords.items() if name not in _PER_CALL}
        splits = [(fold["train"], fold["test"]) for _, _, fold in tasks]
        self.job = self._job = FoldJob(
            wrapped.function,
            clone,
            estimator,
            tuple(data),
            splits,
            shared,
            distributions,
            tuned,
            OutcomeWriter(),
            blends,
        )
        self.code = repr(estimator)
        self.on_failure = "stop" if shared["error_score"] == "raise" else "persist"

    def read_space(self, probe: Probe) -> Space:
        return self._job.distributions.space

    def usual_values(self) -> Mapping[str, Any]:
        own = self._job.estimator.get_params()
        return {name: own[name] for name in self._job.distributions.space.parameters if name in own}

    def fingerprint(self, hasher: Hasher) -> None:
        job = self._job
        hasher.add("the estimator", job.estimator)
        hasher.add("the data", job.data)
        hasher.add("the folds", job.splits)
        hasher.add("the scoring or the fit parameters", ({**job.keywords, "verbose": 0}, job.tuned))
        hasher.add("the distributions", job.distributions.description())
        if job.keeps_predictions:  # Trials that have kept none could not join a blend.
            hasher.add("ensemble", True)
        add_options(hasher, job.distributions.space.parameters)

    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        parameters = self._job.distributions.space.parameters
        written = ", ".join(f"{name!r}: {as_source(parameters[name], value)}" for name, value in values.items())
        return f"{self.code}.set_params(**{{{written}}})"
