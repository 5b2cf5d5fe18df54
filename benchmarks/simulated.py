"""A real controller whose runs are plain calls, with no processes, so that thousands of sweeps take minutes."""

import contextlib
import io
import math
import random
import threading
import traceback
import types

import labtrials as lt
from labtrials.core.messages import Ended
from labtrials.engine import batches, dispatch
from labtrials.executors.executor import Executor
from labtrials.search.gp import model_process
from labtrials.supervisor.updates import UpdateBuffer
from labtrials.worker import reporting, run, suggestions


class Spent:
    """What the running trial pretends to use, and the sweep's clock. The host and a GPU each have `CAP` of memory."""

    CAP = 2 * 10**9
    clock = seconds = memory = gpu_memory = 0
    timeout = budget = None
    measures = True
    """Else a trial that is ended at a cap is only known to have failed."""


class Ends(BaseException):
    pass


def spend(seconds=0, memory=0, gpu_memory=0):
    """For a trial to call. Its time adds up, and its memory is a peak."""
    Spent.clock, Spent.seconds = Spent.clock + seconds, Spent.seconds + seconds
    Spent.memory, Spent.gpu_memory = (
        min(memory, Spent.CAP),
        int(gpu_memory if gpu_memory <= Spent.CAP else 0.6 * Spent.CAP),
    )
    if gpu_memory > Spent.CAP:
        raise RuntimeError("CUDA out of memory")
    if memory > Spent.CAP or Spent.seconds > (Spent.timeout or math.inf):
        raise Ends("cap" if memory > Spent.CAP else "timeout")
    if Spent.clock > (Spent.budget or math.inf):
        raise Ends("cancelled")


class Calls(Executor):
    """One at a time, on the controller's thread. `random` is seeded as in a worker."""

    def __init__(self, source, options):
        self.job, self.events, self.answer = source.job, [], None
        Spent.clock, Spent.timeout, Spent.budget = 0, options.trial_timeout, options.budget

    def open(self):
        return []

    def slots(self):
        return 1

    def reserve(self, run, demand):
        return not self.events

    def start(self, spec, demand):
        updates, verdict = UpdateBuffer(spec.run, ()), None

        def ask(question):
            """The controller's thread is this one, so its dispatcher is called directly."""
            frames = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
            dispatcher = next(each for each in frames if isinstance(each, dispatch.Dispatcher))
            dispatcher._handle(question)
            return self.answer

        reporter = reporting.reporter = reporting.Reporter(spec, (), updates.add, ask)
        reporter._mark = lambda *_: None
        random.seed(spec.seed)
        Spent.seconds = Spent.memory = Spent.gpu_memory = 0
        try:
            with suggestions.for_a_run(reporter, {}):
                result = reporter.completed(
                    run._returned(self.job.run(spec, reporter.trial.params), self.job, reporter)
                )
        except Ends as ended:
            result, verdict = None, ended.args[0]
        except BaseException as error:
            result = reporter.completed(run._raised(error))
        reporting.reporter, update = None, updates.take(final=True)
        ended = Ended(spec.run, result, verdict, complete=True, peak=int(Spent.memory), duration=Spent.seconds)
        update.gpu_memory, ended.cap, ended.gpu_cap = Spent.gpu_memory or None, Spent.CAP, Spent.CAP
        if not Spent.measures and (verdict or result.kind == "exhausted"):
            ended = Ended(spec.run, exit_code=1)
        self.events += [update, ended]

    def send(self, command):
        self.answer = command

    def receive(self, timeout):
        events, self.events = self.events, []
        return events

    def release(self, *_):
        pass

    wake = close = release


def sweep(function, space=None, **options):
    """`lt.sweep`. From here on, this process's other sweeps are simulated too."""
    batches.executor_for = Calls
    dispatch.time = types.SimpleNamespace(monotonic=lambda: Spent.clock, time=lambda: 1 + Spent.clock)
    # Only the main thread is pruned, so the controller's passes for it.
    reporting.threading = types.SimpleNamespace(**vars(threading) | {"main_thread": threading.current_thread})
    model_process.shared().join(__name__)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return lt.sweep(function, space, **options)
