"""Cross-validating a scikit-learn estimator as a source. Each fold is a repeat."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labtrials.core.errors import TrialError
from labtrials.core.jobs import Job
from labtrials.core.messages import RunSpec
from labtrials.core.space import Space
from labtrials.core.trials import BAD, Run
from labtrials.sources.distributions import Distributions
from labtrials.sources.outcome import Outcome, OutcomeWriter
from labtrials.sources.source import Probe, Source, add_options, as_source
from labtrials.transfer.fingerprint import Hasher
from labtrials.worker import reporting

Task = tuple[Any, tuple[Any, ...], dict[str, Any]]
"""A call of scikit-learn's `_fit_and_score`, as it hands one to joblib."""

_MOST_WARNINGS = 100
_SIDES = ("test", "train")
_PER_CALL = ("train", "test", "parameters", "split_progress", "candidate_progress", "caller", "callback_ctx")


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
    """Of several scorers. None is the first."""
    outcomes: OutcomeWriter

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        trial = reporting.current()
        assert trial
        train, test = self.splits[trial.repeat]
        values = self.distributions.values(spec.point) | dict(self.replacements.own)
        _labtrials_trial_code_ = {"train": train, "test": test, "parameters": values}
        with self.outcomes.of_errors(spec), warnings.catch_warnings(record=True) as warned:
            result = self.fit_and_score(
                self.clone(self.estimator), *self.data, **_labtrials_trial_code_, **self.keywords
            )
        if warned:
            self._hand_on(spec, warned)
        if text := result["fit_error"]:
            raise TrialError(f"{text.strip().splitlines()[-1]}\n\n{text[-1500:]}")
        numbers, tested = {name: result[name] for name in ("fit_time", "score_time")}, result["test_scores"]
        if not isinstance(tested, dict):
            return {"score": tested, **numbers} | (
                {"train_score": result["train_scores"]} if "train_scores" in result else {}
            )
        numbers |= {
            f"{side}_{name}": each for side in _SIDES for name, each in result.get(f"{side}_scores", {}).items()
        }
        return {"score": tested.get(self.tuned, next(iter(tested.values()))), **numbers}

    def _hand_on(self, spec: RunSpec, warned: Sequence[warnings.WarningMessage]) -> None:
        """For the kernel to raise again. The trial's own output has them too."""
        plain = [(str(each.message), each.category, each.filename, each.lineno) for each in warned[:_MOST_WARNINGS]]
        for each in plain:
            print(warnings.formatwarning(*each), end="", file=sys.stderr)
        self.outcomes.write(spec, Outcome(result={"warnings": plain}))

    def variables(self) -> Mapping[str, Any]:
        return {}

    def imports(self) -> Iterable[str]:
        return [self.fit_and_score.__module__]


def as_result(run: Run, like: Run | None, error_score: Any, with_train: bool) -> dict[str, Any]:
    """What `_fit_and_score` gave. A run that did not get so far has the scorers of one that did."""
    names = [name.removeprefix("test_") for name in (like.returned if like else ()) if name.startswith("test_")]
    # A score that is no number comes from a scorer that failed, and not from the fit.
    failed = run.status in BAD and not run.returned
    missing = error_score if failed and error_score != "raise" else float("nan")
    result: dict[str, Any] = {name: run.returned.get(name, 0.0) for name in ("fit_time", "score_time")}
    for side in _SIDES[: 1 + with_train]:
        one = run.returned.get("score" if side == "test" else "train_score", missing)
        result[f"{side}_scores"] = {name: run.returned.get(f"{side}_{name}", missing) for name in names} or one
    # Without the trial's own headline, so that scikit-learn counts like failures together.
    error = (run.error or "").partition("\n\n")[2] if run.status == "failed" else None
    return result | {"fit_error": (error or run.error) if failed else None}


class FoldSource(Source):
    single = False
    seeds_its_repeats = False  # They are folds, and must score as they do under scikit-learn.
    learns_only_with = ("the data",)  # Inside a cross-validation, an earlier revision was scored on today's test rows.
    home = "labtrials:SearchCV"

    def __init__(
        self, tasks: Sequence[Task], distributions: Distributions, clone: Callable[[Any], Any], tuned: str | None
    ) -> None:
        wrapped, (estimator, *data), keywords = tasks[0]
        shared = {name: each for name, each in keywords.items() if name not in _PER_CALL}
        splits = [(each["train"], each["test"]) for _, _, each in tasks]
        self.job = self._job = FoldJob(
            wrapped.function, clone, estimator, tuple(data), splits, shared, distributions, tuned, OutcomeWriter()
        )
        self.code = repr(estimator)
        self.on_failure = "stop" if shared["error_score"] == "raise" else "persist"

    def read_space(self, probe: Probe) -> Space:
        return self._job.distributions.space

    def fingerprint(self, hasher: Hasher) -> None:
        job = self._job
        hasher.add("the estimator", job.estimator)
        hasher.add("the data", job.data)
        hasher.add("the folds", job.splits)
        hasher.add("the scoring or the fit parameters", ({**job.keywords, "verbose": 0}, job.tuned))
        hasher.add("the distributions", job.distributions.description())
        add_options(hasher, job.distributions.space.parameters)

    def as_it_is_now(self) -> Source:
        return self

    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        parameters = self._job.distributions.space.parameters
        written = ", ".join(f"{name!r}: {as_source(parameters[name], each)}" for name, each in values.items())
        return f"{self.code}.set_params(**{{{written}}})"
