"""In a process that a trial has started: its logs and its libraries' fits go to that trial."""

import atexit
import contextlib
import dataclasses
import functools
import os
import sys
import threading
from collections.abc import Collection, Mapping
from multiprocessing.connection import Client, Connection
from typing import Any

from labtrials.core.errors import Pruned
from labtrials.core.messages import Caution, Checkpoint, Progress, Report, RunSpec, Saved
from labtrials.integrations import registry
from labtrials.integrations.base import Integration, TrackedFit
from labtrials.scoring.fits import owns_nothing
from labtrials.system.import_hooks import when_imported
from labtrials.system.interpreter import TRIAL_ADDRESS
from labtrials.system.modules import is_library_file
from labtrials.worker import reporting
from labtrials.worker.pruning import Facts
from labtrials.worker.scripts.addresses import shortened

_patches = contextlib.ExitStack()
"""They last as long as the process."""


class ChildReporter(reporting.Reporter):
    """It keeps the books of its own models. The trial's reporter places the steps, and decides on pruning."""

    def __init__(self, connection: "Connection[Any, Any]", spec: RunSpec, wanted: Collection[str]) -> None:
        own_spec = dataclasses.replace(spec, prune=None, checkpoints="")
        super().__init__(own_spec, wanted, self._pass_on, lambda question: None)
        self._connection, self._lock = connection, threading.Lock()
        self._is_pruning = spec.prune is not None
        self._described: set[str] = set()

    def call(self, action: str, *arguments: Any) -> Any:
        """A fork of this process would garble the connection, so it stays silent. So does one that outlives the run."""
        if os.getpid() != self._pid:
            return None
        with self._lock, contextlib.suppress(OSError, EOFError):
            self._connection.send((action, arguments))
            return self._connection.recv()
        return None

    def _pass_on(self, report: Report) -> None:
        if isinstance(report, Caution | Checkpoint | Progress | Saved):
            self.call("report", report)

    def _stop_if(self, answer: Pruned | None) -> None:
        fit = self.scorebook.latest
        if answer and fit and fit.is_running:
            fit.pruned = answer
        elif answer:
            raise answer

    @property
    def may_prune(self) -> bool:
        return self._is_pruning

    def fit_began(self, fit: TrackedFit) -> None:
        super().fit_began(fit)
        self._described.clear()
        self.next_fit_step = self.call("fit_began") or self.next_fit_step

    def curves_began(self) -> None:
        super().curves_began()
        self.call("curves_began")

    def log_fit(
        self,
        step: float,
        values: Mapping[str, float],
        unit: str,
        validation_growth: int | None,
        facts_of: Facts | None = None,
    ) -> None:
        super().log_fit(step, values, unit, validation_growth)
        fit = self.scorebook.latest
        facts = {name: fit.facts_of(name) for name in values.keys() - self._described} if fit else {}
        self._described.update(facts)
        self._stop_if(self.call("log_fit", step, dict(values), unit, self.share, facts))

    def log(self, step: float | None, values: Mapping[str, float]) -> None:
        super().log(step, values)
        self._stop_if(self.call("log", step, dict(values)))

    def overhear(self, step: float | None, values: Mapping[str, float]) -> None:
        super().overhear(step, values)
        self._stop_if(self.call("overhear", step, dict(values)))

    def say_how_it_ended(self) -> None:
        """Only now is it known which weights the script is left with."""
        if os.getpid() != self._pid:
            return
        book, variables = self.scorebook, [*vars(sys.modules["__main__"]).values()]
        # A model cannot be sent, and measuring one needs threads, which an ending Python no longer starts.
        results = [dataclasses.replace(result, owns=owns_nothing) for result in book.fit_results((), may_measure=False)]
        self.call("ended", results, book.own_loop.settle(variables), book.judged_apart, self.trial._read_repeat)


def _quiet_if_pruned(original: Any, kind: type[BaseException], *rest: Any) -> None:
    if not issubclass(kind, Pruned):
        original(kind, *rest)


@functools.cache
def join_the_trial() -> ChildReporter | None:
    """None if no trial listens, or if this is one of several ranks that would all log the same."""
    if os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) != "0":
        return None
    try:
        with shortened(os.environ[TRIAL_ADDRESS]) as address:
            connection = Client(address)
        spec, wanted = connection.recv()
    except (KeyError, OSError, EOFError):
        return None
    reporter = ChildReporter(connection, spec, wanted)
    atexit.register(reporter.say_how_it_ended)
    sys.excepthook = functools.partial(_quiet_if_pruned, sys.excepthook)
    return reporter


def _track(library: Integration, module: Any) -> None:
    if reporter := join_the_trial():
        reporting.track(library, reporter, _patches, module)


def _name_the_users_modules(script: str) -> None:
    modules = [
        module for name, module in list(sys.modules.items()) if not name.startswith(("labtrials", "sitecustomize"))
    ]
    files = [script, *(str(getattr(module, "__dict__", {}).get("__file__")) for module in modules)]
    own = [os.path.abspath(path) for path in files if not is_library_file(path) and os.path.isfile(path)]
    if own and (reporter := join_the_trial()):
        reporter.call("imported", own)


def track_libraries() -> None:
    script = os.path.abspath(sys.argv[0]) if getattr(sys, "argv", None) else ""
    atexit.register(_name_the_users_modules, script)
    for library in registry.overriding("track"):
        if library.is_tracked_in_scripts:
            when_imported(library.name, functools.partial(_track, library))
