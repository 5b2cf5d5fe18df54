"""A real controller whose runs are plain calls. They wait for their turn in an order that the test chooses."""

import inspect
import random
import types
from unittest import mock

import labtrials as lt
from labtrials.core.messages import Ended
from labtrials.engine import batches
from labtrials.executors.executor import Executor
from labtrials.supervisor.updates import UpdateBuffer
from labtrials.worker import reporting, run, suggestions


class Shuffled(Executor):
    """A run's code is called only at its end, so it hears of all that has ended since it began."""

    def __init__(self, job, order):
        self.job, self.specs, self.answer = job, [], None
        self.pick = (lambda count: count - 1) if order == "newest first" else random.Random(order).randrange

    def open(self):
        return []

    def slots(self):
        return 1

    def reserve(self, run, demand):
        return True

    def start(self, spec, demand):
        self.specs.append(spec)

    def send(self, command):
        self.answer = command

    def receive(self, timeout):
        if not self.specs:
            return []
        spec, dispatcher = self.specs.pop(self.pick(len(self.specs))), inspect.currentframe().f_back.f_locals["self"]
        updates = UpdateBuffer(spec.run, ())

        def ask(question):
            dispatcher._handle(updates.take(final=False))
            dispatcher._handle(question)
            return self.answer

        reporter = reporting.Reporter(spec, (), updates.add, ask)
        reporter._mark = lambda *_: None
        on_the_main_thread = types.SimpleNamespace(current_thread=bool, main_thread=bool)  # Only that one is pruned.
        with mock.patch.multiple(reporting, reporter=reporter, threading=on_the_main_thread):
            try:
                with suggestions.for_a_run(reporter, {}):
                    result = run._returned(self.job.run(spec, reporter.trial.params), self.job, reporter)
            except BaseException as error:
                result = run._raised(error)
            result = reporter.completed(result)
        return [updates.take(final=True), Ended(spec.run, result, complete=True)]

    def release(self, *_):
        pass

    wake = close = release


def shuffled_sweep(order, function, space, **options):
    with mock.patch.object(batches, "executor_for", lambda source, _: Shuffled(source.job, order)):
        return lt.sweep(function, space, **options)
