"""Runs an Optuna objective in a worker. Its trial, study and storage hand each call to the real ones in the kernel."""

import functools
import io
import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from labtrials.core.dimensions import Choice, Range, make_options
from labtrials.core.errors import Pruned, TrialError
from labtrials.core.labels import label_of, shown_as
from labtrials.core.messages import Answer, Ask, RunSpec
from labtrials.core.plain import as_number, is_plain
from labtrials.sources.function import FunctionJob
from labtrials.sources.nested import Arguments
from labtrials.sources.outcome import OutcomeWriter
from labtrials.system.forking import hold
from labtrials.system.pipes import MESSAGE_LIMIT
from labtrials.transfer.pickling import Pickler
from labtrials.worker import reporting, suggestions

Call = Callable[..., Any]
"""Takes the name of a method of the kernel's `StudyServer`, and its arguments."""
_KEEP_IT = (
    "For a value, write trial.set_user_attr('name', value). For a model, write lt.save('model', model), and afterwards "
    "lt.last().best.load('model')."
)


def dimension_of(distribution: Any) -> Choice | Range:
    if isinstance(distribution, FloatDistribution | IntDistribution):
        whole = isinstance(distribution, IntDistribution)
        return Range(distribution.low, distribution.high, distribution.step, distribution.log, whole)
    return Choice(make_options(distribution.choices))


def _number_if_possible(value: Any) -> Any:
    """Converts a value to a float. What is no number is left for Optuna to refuse in its own words."""
    number = as_number(value)
    return value if number is None else number


class _RemoteStorage:
    def __init__(self, call: Call) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Any:
        if not callable(getattr(optuna.storages.BaseStorage, name, None)):
            raise AttributeError(name)
        return lambda *arguments, **keywords: self._call("call", "storage", name, arguments, keywords)


class _RemoteStudy(optuna.Study):  # type: ignore[misc]
    def connect(self, call: Call, facts: dict[str, Any]) -> None:
        hold(dict(vars(self)))  # If it was the notebook's own, its database connection is the kernel's.
        self.__dict__.update(facts, _call=call, _storage=_RemoteStorage(call))
        self._thread_local = threading.local()
        self._thread_local.cached_all_trials = None

    sampler = property(lambda self: self._call("get", "study", "sampler"))
    pruner = property(lambda self: self._call("get", "study", "pruner"))

    def stop(self) -> None:
        self._call("call", "study", "stop", (), {})


class _RemoteTrial(optuna.Trial):  # type: ignore[misc]
    """Optuna's own `suggest_*` check their arguments here, and all come to `_suggest`."""

    def __init__(self, job: "OptunaJob", study: Any, trial_id: int, number: int) -> None:
        self._job, self._call = job, job.call_kernel
        self._trial_id, self._number = trial_id, number
        self.study, self.storage = study, study._storage
        self._recorded: set[str] = set()

    number = property(lambda self: self._number)

    def _suggest(self, name: str, distribution: Any) -> Any:
        choices = getattr(distribution, "choices", None)
        if choices is None or is_plain(choices):
            value = self._call("suggest", name, distribution)
        else:
            labels = [label_of(choice) for choice in choices]
            index = self._call("suggest_object", name, labels, self._job.dumps(choices))
            value = choices[index]
        if name not in self._recorded and suggestions.running:
            self._recorded.add(name)
            dimension = dimension_of(distribution)
            key = dimension.key_for(value) if choices is not None else shown_as(value)
            suggestions.running.record(name, value, key, dimension)
        return value

    def _check_distribution(self, name: str, distribution: Any) -> None:
        """Does nothing, since the kernel checked the distribution when it suggested the value."""

    def report(self, value: float, step: int) -> None:
        self._call("call", "trial", "report", (_number_if_possible(value), step), {})
        if reporting.reporter:
            reporting.reporter.log(int(step), {self._job.metrics[0]: float(value)})


def _forwarded(name: str, member: Any) -> Any:
    """Returns a stand-in for a property or method of `optuna.Trial`, which asks the kernel's trial."""
    if isinstance(member, property):
        return property(lambda self: self._call("get", "trial", name))

    @functools.wraps(member)
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._call("call", "trial", name, arguments, keywords)

    return method


for _name, _member in vars(optuna.Trial).items():
    if not _name.startswith(("_", "suggest_")) and _name not in vars(_RemoteTrial):
        setattr(_RemoteTrial, _name, _forwarded(_name, _member))


class OptunaJob(FunctionJob):
    """Runs the objective. `study` is the user's if the objective reads it, since a worker's copy would go stale."""

    def __init__(self, function: Callable[..., Any], study: Any, facts: dict[str, Any], metrics: Sequence[str]) -> None:
        super().__init__(function, Arguments())
        self.study, self._facts, self.metrics, self._outcomes = study, facts, metrics, OutcomeWriter()

    def dumps(self, message: Any) -> bytes:
        buffer = io.BytesIO()
        pickler = Pickler(buffer)
        pickler.refer_to_main(self._outcomes.classes)
        pickler.dump(message)
        return buffer.getvalue()

    def call_kernel(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the kernel's `StudyServer`, and returns its result or raises its error."""
        reporter = reporting.reporter
        assert reporter
        data = self.dumps((method, arguments))
        if len(data) > MESSAGE_LIMIT:
            raise ValueError("Optuna was given more than 16 MB, which cannot cross to the kernel. Use lt.save for it.")
        answer = reporter.ask(Ask(reporter.spec.run, data))
        if not isinstance(answer, Answer):
            raise TrialError("The kernel that has the study has gone.")
        result, error = pickle.loads(answer.data)
        if error is not None:
            raise error
        return result

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        study = self.study or _RemoteStudy.__new__(_RemoteStudy)
        study.__class__ = _RemoteStudy
        study.connect(self.call_kernel, self._facts)
        with self._outcomes.of_errors(spec):
            try:
                with self.noticing_changes(_KEEP_IT):
                    returned = self.call(_RemoteTrial(self, study, *spec.context))
            except optuna.TrialPruned as pruned:
                raise Pruned(str(pruned)) from None
            given = returned if isinstance(returned, Sequence) and not isinstance(returned, str) else [returned]
            values = [_number_if_possible(value) for value in given]
            if reporting.reporter and reporting.reporter.is_spoiled():
                return None  # It is run again, and tells the study then.
            told, feasible = self.call_kernel("tell", values)
        assert reporting.reporter
        reporting.reporter.infeasible = not feasible
        if isinstance(told, str):
            if len(values) == len(self.metrics) and all(type(value) is float for value in values):
                return {self.metrics[0]: float("nan")}  # Optuna refuses the right number of floats only for a NaN.
            raise TrialError(f"Optuna did not take what the objective returned. {told}")
        return told[0] if self.metrics == ["score"] else dict(zip(self.metrics, told, strict=True))

    def imports(self) -> Iterable[str]:
        return [__name__, *super().imports()]
