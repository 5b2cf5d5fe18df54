"""In a trial: hearing from the processes that it starts. Nothing listens until it starts one."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from labtrials.core.errors import Pruned
from labtrials.core.measurements import Measurement
from labtrials.core.messages import Report
from labtrials.scoring.fits import FitResult
from labtrials.system.import_hooks import when_imported
from labtrials.system.interpreter import TRIAL_ADDRESS
from labtrials.system.patching import set_variables, wrap_method
from labtrials.worker.reporting import RELAY_THREAD, Reporter
from labtrials.worker.scripts.addresses import new_address, shortened

_AT_START = os.path.join(os.path.dirname(__file__), "at_start")
_TIME_TO_HANG_UP = 0.2


class _Child:
    """What a `ChildReporter` can call."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._facts = reporter, dict[str, Measurement]()

    def report(self, report: Report) -> None:
        self._reporter.send(report)

    def fit_began(self) -> float:
        return self._reporter.next_fit_step

    def curves_began(self) -> None:
        self._reporter.curves_began()

    def log_fit(
        self, step: float, values: Mapping[str, float], unit: str, share: float | None, facts: Mapping[str, Any]
    ) -> None:
        self._facts |= facts
        self._reporter.scorebook.unsettled_elsewhere[self] = self._facts, values
        self._reporter.share = share
        self._reporter.log_fit(step, values, unit, None, self._facts.get)

    def log(self, step: float | None, values: Mapping[str, float]) -> None:
        self._reporter.log(step, values)

    def overhear(self, step: float | None, values: Mapping[str, float]) -> None:
        self._reporter.overhear(step, values)

    def imported(self, paths: Sequence[str]) -> None:
        """They count among the files that the trial reads, so that an edit starts a new revision."""
        if files := self._reporter.files:
            files.script_has_imported(paths)

    def ended(
        self, results: list[FitResult], restored: Mapping[str, Measurement], judged_apart: bool, read_repeat: bool
    ) -> None:
        self._reporter.flush()
        self._reporter.scorebook.add_from_elsewhere(self, results, restored, judged_apart)
        self._reporter.trial._read_repeat |= read_repeat


class Listening:
    def __init__(self, reporter: Reporter, undo: contextlib.ExitStack) -> None:
        self._reporter, self._undo, self._pid = reporter, undo, os.getpid()
        self._address, self._threads = new_address(), list[threading.Thread]()
        self._starting, self._is_closed, self._open = threading.Lock(), False, contextlib.ExitStack()
        path = os.pathsep.join(filter(None, [_AT_START, os.environ.get("PYTHONPATH")]))
        set_variables(undo, {TRIAL_ADDRESS: self._address, "PYTHONPATH": path})
        reporter.before_a_child = self._listen
        wrap_method(undo, subprocess.Popen, "__init__", self._starting_a_child)
        wrap_method(undo, os, "system", self._starting_a_child)
        for spawner in ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn"):
            when_imported(spawner, self._follow_spawner)
        undo.callback(self._close)

    def _follow_spawner(self, module: Any) -> None:
        wrap_method(self._undo, module, "get_preparation_data", self._starting_a_child)

    def _starting_a_child(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._reporter.child_is_starting()
        return original(*args, **kwargs)

    def _listen(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._starting:
            if self._threads or self._is_closed:
                return
            try:
                if sys.platform != "win32":
                    os.mkdir(folder := os.path.dirname(self._address), 0o700)
                    self._open.callback(shutil.rmtree, folder, ignore_errors=True)
                address = self._open.enter_context(shortened(self._address))
                self._start(self._accept, self._open.enter_context(Listener(address, backlog=64)))
            except (OSError, RuntimeError) as error:
                self._is_closed = True
                self._reporter.warn(f"What the trial's child processes log cannot be heard: {error}")

    def _start(self, serve: Any, argument: Any) -> None:
        thread = threading.Thread(target=serve, args=[argument], name=RELAY_THREAD, daemon=True)
        thread.start()
        self._threads = [*(other for other in self._threads if other.is_alive()), thread]

    def _accept(self, listener: Listener) -> None:
        with contextlib.suppress(OSError):
            while not self._is_closed:
                self._start(self._serve, listener.accept())

    def _serve(self, connection: "Connection[Any, Any]") -> None:
        reporter, child = self._reporter, _Child(self._reporter)
        with connection, contextlib.suppress(OSError, EOFError):
            connection.send((reporter.spec, reporter.wanted))
            while not self._is_closed:
                action, arguments = connection.recv()
                with reporter.relaying:
                    answer = None if self._is_closed else self._answer(child, action, arguments)
                connection.send(answer)

    def _answer(self, child: _Child, action: str, arguments: Sequence[Any]) -> Any:
        reporter = self._reporter
        if action in ("log", "log_fit", "overhear"):
            reporter.relayed += 1
            if reporter.pruned_elsewhere:
                return reporter.pruned_elsewhere
        try:
            return getattr(child, action)(*arguments)
        except Pruned as pruned:
            reporter.pruned_elsewhere = pruned
            return pruned

    def _close(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._reporter.relaying:
            self._is_closed = True
        if self._threads:
            with contextlib.suppress(OSError), shortened(self._address) as address:
                Client(address).close()  # Nothing else wakes a thread that waits for a connection.
            self._threads[0].join(_TIME_TO_HANG_UP)
            self._threads[-1].join(_TIME_TO_HANG_UP)
        with contextlib.suppress(OSError):
            self._open.close()
