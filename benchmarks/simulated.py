"""A real controller whose runs are plain calls, with no processes, so that thousands of sweeps take minutes."""

import contextlib
import io
import random

import labtrials as lt
from labtrials.core.messages import Ended
from labtrials.executors.executor import Executor
from labtrials.search import model_process
from labtrials.supervisor.updates import UpdateBuffer
from labtrials.tuning import launcher
from labtrials.worker import reporting, run, suggestions


class Calls(Executor):
    """One at a time, on the controller's thread. `random` is seeded as in a worker."""

    def __init__(self, source, options):
        self.job, self.events, self.busy = source.job, [], False

    def open(self):
        return []

    def slots(self):
        return 1

    def reserve(self, run, demand):
        return not self.events

    def start(self, spec, demand):
        updates = UpdateBuffer(spec.run, ())
        reporter = reporting.reporter = reporting.Reporter(spec, (), updates.add, ask=lambda _: None)
        reporter._mark = lambda *_: None
        random.seed(spec.seed)
        try:
            with suggestions.for_a_run(reporter, {}):
                result = run._returned(self.job.run(spec, reporter.trial.params), self.job, (), probe=False)
        except BaseException as error:
            result = run._raised(error)
        result, reporting.reporter = reporter.completed(result), None
        self.events += [updates.take(final=True), Ended(spec.run, result, complete=True)]

    def receive(self, timeout):
        events, self.events = self.events, []
        return events

    def release(self, *_):
        pass

    send = wake = close = release


def sweep(function, space=None, **options):
    """`lt.sweep`. From here on, this process's other sweeps are simulated too."""
    launcher._executor = Calls
    model_process.shared().join(__name__)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return lt.sweep(function, space, **options)
