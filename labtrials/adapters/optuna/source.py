"""Makes a source of an Optuna objective. This is the kernel's side, which has the real study and answers for it."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
from optuna.distributions import CategoricalDistribution
from optuna.study._tell import _check_values_are_feasible
from optuna.trial import TrialState

from labtrials.adapters.optuna.history import is_feasible
from labtrials.adapters.optuna.job import OptunaJob
from labtrials.core.labels import label_of
from labtrials.core.space import Space
from labtrials.core.trials import TrialRecord
from labtrials.sources.source import Probe, Source, source_text
from labtrials.transfer.fingerprint import Hasher
from labtrials.transfer.reachable import leads_to


class StudyServer:
    """Serves the calls of workers. Every method takes the Optuna trial that the calling worker runs."""

    def __init__(self, study: Any) -> None:
        self._study = study
        self._choices: dict[tuple[str, ...], Any] = {}

    def get(self, trial: Any, owner: str, name: str) -> Any:
        owners = {"trial": trial, "study": self._study, "storage": self._study._storage}
        return getattr(owners[owner], name)

    def call(self, trial: Any, owner: str, name: str, arguments: Any, keywords: Any) -> Any:
        return self.get(trial, owner, name)(*arguments, **keywords)

    def suggest(self, trial: Any, name: str, distribution: Any) -> Any:
        value = trial._suggest(name, distribution)
        if not isinstance(distribution, CategoricalDistribution):
            trial._check_distribution(name, distribution)
        return value

    def suggest_object(self, trial: Any, name: str, labels: list[str], pickled: bytes) -> int:
        """Suggests one of several objects, and returns its index."""
        # Optuna needs the same choices in every trial, and every worker's objects would be new ones here.
        key = (name, *labels)
        if key not in self._choices:
            earlier = self._earlier_distribution(name, labels)
            self._choices[key] = earlier or CategoricalDistribution(pickle.loads(pickled))
        distribution = self._choices[key]
        return int(distribution.to_internal_repr(trial._suggest(name, distribution)))

    def _earlier_distribution(self, name: str, labels: list[str]) -> Any:
        for trial in self._study.get_trials(deepcopy=False):
            distribution = trial.distributions.get(name)
            if [label_of(choice) for choice in getattr(distribution, "choices", ())] == labels:
                return distribution
        return None

    def tell(self, trial: Any, values: list[Any]) -> tuple[list[float] | str, bool]:
        """Ends a trial. Returns its values or why it has none, and whether it keeps the sampler's constraints."""
        problem = _check_values_are_feasible(self._study, values)
        if problem:
            return problem, is_feasible(self._study.tell(trial, state=TrialState.FAIL))
        told = self._study.tell(trial, values)
        return told.values, is_feasible(told)


class OptunaSource(Source):
    single = False
    tuner = "optuna"

    def __init__(self, study: Any, function: Callable[..., Any], in_kernel: bool) -> None:
        count = len(study.directions)
        default_names = ["score"] if count == 1 else [f"values_{index}" for index in range(count)]
        self.metrics = list(study.metric_names or default_names)
        self.trials: dict[int, Any] = {}
        """Maps our trial numbers to Optuna's running trials."""
        self.failed_to_tell: dict[int, Exception] = {}
        """Holds what the study or its sampler raised when told a result. `catch` must not swallow these errors."""
        self._study, self._function, self._server = study, function, StudyServer(study)
        facts = {name: getattr(study, name) for name in ("study_name", "_study_id", "_directions")}
        is_read_in_a_worker = not in_kernel and leads_to(function, study)
        self.job = OptunaJob(function, study if is_read_in_a_worker else None, facts, self.metrics)
        self.code = source_text(function)

    def answer(self, number: int, question: bytes) -> bytes:
        """Runs a worker's call of a `StudyServer` method, and returns the pickled result and error."""
        method = None
        try:
            method, arguments = pickle.loads(question)
            result = getattr(self._server, method)(self.trials[number], *arguments)
            return bytes(cloudpickle.dumps((result, None)))
        except Exception as error:  # It is raised in the objective, as it would be under Optuna.
            if method == "tell":
                self.failed_to_tell[number] = error
            return bytes(cloudpickle.dumps((None, error)))

    def read_space(self, probe: Probe) -> Space:
        return Space({})

    def fingerprint(self, hasher: Hasher) -> None:
        variables = getattr(self._function, "__globals__", {})
        # The study changes with every trial, so only its name counts.
        hasher.ignored = {name for name, value in variables.items() if value is self._study}
        hasher.add("the code", self._function)
        hasher.add("the study", self._study.study_name)

    def disowns(self, stored: Sequence[TrialRecord]) -> bool:
        """Returns whether the study lacks a stored trial, as it does when it was made anew under the same name."""
        theirs = {trial.number: tuple(trial.values or ()) for trial in self._study.get_trials(deepcopy=False)}
        for trial in stored:
            if trial.number not in theirs:
                return True
            if trial.status == "ok" and theirs[trial.number][: len(trial.scores)] != trial.scores:
                return True
        return False

    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        params = ", ".join(f"{name!r}: {value}" for name, value in values.items())
        name = getattr(self._function, "__name__", "")
        call = f"{name if name.isidentifier() else 'objective'}(optuna.trial.FixedTrial({{{params}}}))"
        return f"lt.run(lambda: {call}, seed={options['seed']})"
