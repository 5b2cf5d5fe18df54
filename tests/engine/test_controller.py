"""A controller under random commands, results, failures and store errors. Its executor is a list of events."""

import math
import shutil
import sqlite3
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import labtrials as lt
from labtrials.core import plain
from labtrials.core.jobs import Limits
from labtrials.core.messages import AskRule, Cancel, Ended, Fatal, NewRule, Result, Text, Update
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Space
from labtrials.core.trials import UNFINISHED
from labtrials.engine import write_buffer
from labtrials.engine.commands import Add, Begin, CancelTrial, Pause, Save, SetWorkers, Stop
from labtrials.engine.controller import Controller, Reply, answer_of
from labtrials.engine.failures import FailureClassifier
from labtrials.engine.plan import Plan
from labtrials.engine.state import SweepState
from labtrials.executors.executor import Executor
from labtrials.results.snapshot import Snapshot
from labtrials.search.requests import Request, Submit
from labtrials.search.selection import Search
from labtrials.sources.nested import read_arguments
from labtrials.storage import codec, copies
from labtrials.storage.store import Store
from labtrials.transfer import artifacts

pytestmark = pytest.mark.quick

SPACE = Space(read_arguments({"x": lt.uniform(0, 1), "batch": lt.integer(1, 8)}).parameters)
KEEP_BEST = 2
FAILURES = [
    {"result": Result("raised", summary="ValueError", cause="ValueError")},
    {"result": Result("pruned")},
    {"exit_code": -11},
    *({"verdict": verdict} for verdict in ("cap", "timeout", "evicted", "refused", "lost")),
]
running = precondition(lambda self: self.executor and self.executor.runs)


class Scripted(Executor):
    def __init__(self, on_start):
        self.runs, self.events, self.answers, self.closed = {}, [], [], False
        self.on_start, self.close_error = on_start, None

    def open(self):
        return []

    def slots(self):
        return 3

    def reserve(self, run, demand):
        return True

    def release(self, run):
        pass

    def start(self, spec, demand):
        self.on_start(spec)
        self.runs[spec.run] = spec

    def send(self, command):
        if isinstance(command, NewRule):
            self.answers.append(command.run)
        elif isinstance(command, Cancel) and self.runs.pop(command.run, None):
            self.events.append(Ended(command.run, verdict="cancelled"))

    def receive(self, timeout):
        events, self.events = self.events, []
        return events

    def wake(self):
        pass

    def close(self):
        self.closed, self.runs = True, {}
        if self.close_error:
            raise self.close_error


def facts(trial):
    details = [codec.encode_detail(run.detail) for run in trial.all_runs]
    return plain.dumps(copies.encode_trial(trial) | {"details": details})


class Sweep(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.store, self.executor, self.outage = Store(self.root, "s"), None, None
        self.logged, self.snapshots, self.has_artifact = {}, [], set()
        transaction = self.store._database._try

        def unreliable(work, write):
            def failing(connection):
                work(connection)  # So that there is something to roll back.
                raise self.outage

            return transaction(failing if write and self.outage else work, write)

        self.store._database._try = unreliable

    @initialize(maximize=st.booleans(), fixed_order=st.booleans())
    def open(self, maximize, fixed_order):
        revision = Revision("s", 1, 0, (Objective(None, maximize),), axes=SPACE.axes, created=1.0)
        self.plan = Plan(workers=2, shrink="batch", keep_best=KEEP_BEST, prune=True, fixed_order=fixed_order)
        self.controller = Controller(SweepState(Snapshot(revision, SPACE), self.store.folders(1), self.store))
        self.controller._active = True  # The test is its thread.
        self.more(3, [])

    @property
    def state(self):
        return self.controller.state

    def call(self, command):
        self.controller.send(command, reply := Reply())
        self.step()
        return answer_of(reply)

    def step(self):
        with mock.patch.object(write_buffer, "_RETRY_INTERVAL", 0):
            self.controller.step(0)
        self.snapshots = [*self.snapshots[-2:], (self.state, [*map(facts, self.state.trials)])]

    def stored_before_it_starts(self, spec):
        if not self.controller._sweep.state.unsaved:
            assert spec.number in [trial.number for trial in Store(self.root, "s").trials(1)]

    def end(self, pick, events, **ending):
        run = sorted(self.executor.runs)[pick % len(self.executor.runs)]
        spec = self.executor.runs.pop(run)
        self.executor.events += [Update(run, **events), Ended(run, complete=True, **ending)]
        return spec

    @rule(count=st.integers(0, 4), points=st.lists(st.just({"x": 0.5, "batch": 4}), max_size=2))
    def more(self, count, points):
        work = (Request(count, Search("random", SPACE, count, 0)), *map(Submit, points))
        if self.call(Add(work)) is None and not self.state.running:
            self.executor = Scripted(self.stored_before_it_starts)
            try:
                self.call(Begin(self.plan, self.executor, SPACE, FailureClassifier(Limits(), True, False), str, work))
            except lt.StoreError:
                assert self.outage and self.executor.closed

    @running
    @rule(
        pick=st.integers(0, 9),
        logged=st.dictionaries(st.sampled_from(["loss", "val_loss"]), st.sampled_from([0.0, 1.0, 2.0, 3.0, math.nan])),
        then_fatal=st.sampled_from([False] * 9 + [True]),
    )
    def finish(self, pick, logged, then_fatal):
        events = {"points": {name: [(0, value)] for name, value in logged.items()}, "outputs": [Text("stdout", "hi")]}
        spec = self.end(pick, events, result=Result("returned"))
        self.logged[spec.number] = logged
        artifacts.write(Path(spec.artifacts), "model", spec.number)
        self.has_artifact.add(spec.number)
        if then_fatal:
            self.executor.events.insert(0, Fatal("the supervisor is gone"))
            self.executor.close_error = OSError("and closing fails")
        had_error = self.state.error
        self.step()
        if then_fatal and not had_error and self.state.error:
            assert "closing" not in str(self.state.error) and not self.state.running

    @running
    @rule(pick=st.integers(0, 9), ending=st.sampled_from(FAILURES))
    def fail(self, pick, ending):
        self.end(pick, {"memory": (1.0, 10**8)}, **ending)
        self.step()

    @running
    @rule()
    def ask(self):
        self.executor.events.append(AskRule(run := min(self.executor.runs)))
        self.step()
        assert self.executor.answers[-1] == run

    @rule(
        command=st.builds(CancelTrial, st.integers(0, 12))
        | st.builds(Pause, st.booleans())
        | st.builds(SetWorkers, st.none() | st.integers(1, 4))
        | st.sampled_from([Stop(), Save()])
    )
    def command(self, command):
        self.call(command)
        self.step()

    @rule(error=st.sampled_from([None, None, sqlite3.OperationalError("disk I/O error"), OSError(28, "No space")]))
    def change_the_disk(self, error):
        self.outage = error
        self.step()

    @running
    @rule()
    def delete_the_store(self):
        shutil.rmtree(self.store.folder, ignore_errors=True)
        self.has_artifact.clear()
        self.fail(0, FAILURES[0])

    @invariant()
    def the_summary_follows_from_the_trials(self):
        state, afresh = self.state, self.state.with_trials(self.state.trials)
        assert (state.best, state.unfinished, dict(state.tally)) == (afresh.best, afresh.unfinished, afresh.tally)
        assert [trial.number for trial in state.trials] == list(range(len(state.trials)))
        assert state.running or (not state.unfinished and self.executor.closed)
        assert state.error is None or isinstance(state.error, lt.TrialError), state.error
        assert not [note for note in state.notes if "came another" in note.text]

    @invariant()
    def a_snapshot_never_changes(self):
        assert all([*map(facts, state.trials)] == then for state, then in self.snapshots)

    @invariant()
    def every_result_has_its_score_whatever_the_order(self):
        sound = {n: each for n, each in self.logged.items() if not math.isnan(each.get("loss", 0))}
        firsts = [min(each.items(), key=lambda item: item[0] != "val_loss") for each in sound.values() if each]
        votes = [name for name, value in firsts if not math.isnan(value)]
        metric = max(("val_loss", "loss"), key=votes.count) if votes else None
        for number in self.logged:
            had = sound.get(number, {"val_loss": math.nan, "loss": math.nan})
            value = had.get(metric) if metric else had.get("val_loss", had.get("loss"))
            expected = ("failed", None) if value is None else ("diverged", None) if math.isnan(value) else ("ok", value)
            assert (self.state.trials[number].status, self.state.trials[number].score) == expected

    @invariant()
    def the_best_have_their_artifacts(self):
        if any("most trials have" in note.text for note in self.state.notes):
            return  # Those that the earlier metric had outranked are gone.
        holders = [trial for trial in self.state.ranked() if trial.number in self.has_artifact]
        assert all(artifacts.exists(self.store.folders(1).artifacts(e.number), "model") for e in holders[:KEEP_BEST])

    @invariant()
    def memory_and_store_agree_unless_the_user_was_told(self):
        if self.state.unsaved:
            assert any("waiting in memory" in note.text for note in self.controller.outbox)
            return
        reader = Store(self.root, "s")
        stored, in_memory = reader.trials(1), self.state.trials
        assert [each.number for each in stored] == [each.number for each in in_memory]
        for theirs, ours in zip(stored, in_memory, strict=True):
            assert theirs.status in UNFINISHED if ours.status in UNFINISHED else facts(theirs) == facts(ours)
        assert codec.REVISION.encode(reader.revision(1)) == codec.REVISION.encode(self.state.revision)

    def teardown(self):
        try:
            if self.executor:
                self.outage = None
                for command in (Stop(), Save(), Save()):
                    self.call(command)
                assert not self.state.running and not self.state.unsaved
                self.memory_and_store_agree_unless_the_user_was_told()
                (other := Store(self.root, "s")).claim()
                other.release()
        finally:
            self.store.release()
            shutil.rmtree(self.root)


TestSweep = Sweep.TestCase
TestSweep.settings = settings(max_examples=40, stateful_step_count=40)
