"""An Optuna objective as a source: the kernel's side, which has the real study and answers for it."""

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
from optuna.distributions import CategoricalDistribution
from optuna.study._tell import _check_values_are_feasible
from optuna.trial import TrialState

from labtrials.core.errors import SetupError
from labtrials.core.labels import label_of
from labtrials.core.space import Space
from labtrials.sources.optuna_trial import OptunaJob
from labtrials.sources.source import Probe, Source, source_text
from labtrials.transfer.fingerprint import Hasher
from labtrials.transfer.reachable import leads_to


def is_feasible(trial: Any) -> bool:
    """Optuna 4 has a list of constraints, and 5 also has named ones."""
    found = (each for key, each in trial.system_attrs.items() if key.partition(":")[0] == "constraints")
    return all(value <= 0 for each in found for value in (each if isinstance(each, list | tuple) else [each or 0]))


class StudyServer:
    """Its methods are those that a worker can call. Each takes the Optuna trial of the one that does."""

    def __init__(self, study: Any) -> None:
        self._study = study
        self._choices: dict[tuple[str, ...], Any] = {}

    def get(self, trial: Any, owner: str, name: str) -> Any:
        return getattr({"trial": trial, "study": self._study, "storage": self._study._storage}[owner], name)

    def call(self, trial: Any, owner: str, name: str, arguments: Any, keywords: Any) -> Any:
        return self.get(trial, owner, name)(*arguments, **keywords)

    def suggest(self, trial: Any, name: str, distribution: Any) -> Any:
        value = trial._suggest(name, distribution)
        if not isinstance(distribution, CategoricalDistribution):
            trial._check_distribution(name, distribution)
        return value

    def suggest_object(self, trial: Any, name: str, labels: list[str], pickled: bytes) -> int:
        """Optuna needs the same choices in each trial, and each worker's objects would be new ones here."""
        if (key := (name, *labels)) not in self._choices:
            earlier = (each.distributions.get(name) for each in self._study.get_trials(deepcopy=False))
            same = (each for each in earlier if [*map(label_of, getattr(each, "choices", ()))] == labels)
            self._choices[key] = next(same, None) or CategoricalDistribution(pickle.loads(pickled))
        return int(self._choices[key].to_internal_repr(trial._suggest(name, self._choices[key])))

    def tell(self, trial: Any, values: list[Any]) -> tuple[list[float] | str, bool]:
        """Its values, or why it has none. And whether it keeps its constraints, which only the sampler may know."""
        problem = _check_values_are_feasible(self._study, values)
        told = self._study.tell(trial, state=TrialState.FAIL) if problem else self._study.tell(trial, values)
        return problem or told.values, is_feasible(told)


class OptunaSource(Source):
    single = False
    can_go_on = False
    home = "labtrials:optimize"

    def __init__(self, study: Any, function: Callable[..., Any], in_kernel: bool) -> None:
        count = len(study.directions)
        self.metrics = list(study.metric_names or (["score"] if count == 1 else [f"values_{i}" for i in range(count)]))
        self.trials: dict[int, Any] = {}
        """Optuna's that go on, by our numbers."""
        self.failed_to_tell: dict[int, Exception] = {}
        """What the study or its sampler raised when it was told a result. `catch` is only for the objective's own."""
        self._study, self._function, self._server = study, function, StudyServer(study)
        facts = {name: getattr(study, name) for name in ("study_name", "_study_id", "_directions")}
        own = study if not in_kernel and leads_to(function, study) else None
        self.job, self.code = OptunaJob(function, own, facts, self.metrics), source_text(function)

    def answer(self, number: int, question: bytes) -> bytes:
        method = None
        try:
            method, arguments = pickle.loads(question)
            return bytes(cloudpickle.dumps((getattr(self._server, method)(self.trials[number], *arguments), None)))
        except Exception as error:  # It is raised in the objective, as it would be under Optuna.
            if method == "tell":
                self.failed_to_tell[number] = error
            return bytes(cloudpickle.dumps((None, error)))

    def read_space(self, probe: Probe) -> Space:
        return Space({})

    def fingerprint(self, hasher: Hasher) -> None:
        hasher.ignored = {
            name for name, each in getattr(self._function, "__globals__", {}).items() if each is self._study
        }
        hasher.add("the code", self._function)
        hasher.add("the study", self._study.study_name)

    def as_it_is_now(self) -> Source:
        raise SetupError("This sweep came from lt.optimize. To go on, call that again with the same study.")

    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        params = ", ".join(f"{name!r}: {value}" for name, value in values.items())
        name = getattr(self._function, "__name__", "")
        call = f"{name if name.isidentifier() else 'objective'}(optuna.trial.FixedTrial({{{params}}}))"
        return f"lt.run(lambda: {call}, seed={options['seed']})"
