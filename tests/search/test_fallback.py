"""A search goes on when its model fails, and when nobody has said how long the sweep is."""

import random
import sys

import hyperopt
import optuna
import pytest

import labtrials as lt
from labtrials.core.space import Space, identity
from labtrials.search.gp import model_process
from labtrials.search.gp.searcher import GpSearcher
from labtrials.search.history import History, Observation, random_point
from labtrials.search.selection import Search, method_for
from labtrials.sources.nested import read_arguments

pytestmark = pytest.mark.quick

SPACE = Space(read_arguments({"x": lt.uniform(0, 1), "y": lt.uniform(0, 1)}).parameters)


def history_of(count):
    history, rng = History(), random.Random(0)
    for _ in range(count):
        history.add(Observation(random_point(SPACE, rng), "ok", rng.random()))
    return history


def raising(error):
    def suggest(*_, **__):
        raise error

    return suggest


def assert_new_points(search, count):
    history = history_of(6)
    points = [history.add(Observation(search.ask(history, number))).point for number in range(count)]
    assert len(set(map(identity, points))) == count and all(map(SPACE.contains, points))


@pytest.mark.parametrize(("method", "owner"), [("gp", GpSearcher), ("tpe", hyperopt.tpe)])
def test_a_failing_searcher_gives_random_points_and_names_each_cause_once(method, owner, monkeypatch):
    said = []
    errors = [ValueError("row 3\nis bad."), ValueError("row 4 is bad."), MemoryError()]

    def suggest(*_):
        raise errors[0]

    monkeypatch.setattr(owner, "suggest", suggest)
    search = Search(method, SPACE, 20, 0)
    while errors:
        assert_new_points(search, 3)
        said += search.warnings
        search.warnings.clear()
        del errors[0]
    assert said == [
        f"The {method} search failed ({reason}), so trials get random points whenever that happens."
        for reason in ("ValueError: row 3 is bad", "MemoryError")
    ]


def test_a_model_process_that_keeps_dying_gives_random_points(monkeypatch):
    start_python, process = model_process.start_python, model_process.ModelProcess()
    monkeypatch.setattr(model_process, "start_python", lambda *_, **pipes: start_python("sys", "exit", **pipes))
    monkeypatch.setattr(model_process, "shared", lambda: process)
    search = Search("gp", SPACE, 20, 0)
    assert_new_points(search, 2)
    search.close()
    assert len(search.warnings) == 1 and "keeps dying" in search.warnings[0]


def test_the_model_process_raises_model_errors_only(monkeypatch):
    process = model_process.ModelProcess()
    with pytest.raises(model_process.ModelError, match=r"^TypeError: rank\(\) missing"):
        process.call("user", "ranking.rank")
    process.leave("user")
    monkeypatch.setattr(model_process, "start_python", raising(OSError("no more processes")))
    with pytest.raises(model_process.ModelError, match="OSError: no more processes"):
        process.call("user", "ranking.rank")


def test_mistakes_of_the_user_are_raised(monkeypatch):
    sampler = optuna.samplers.RandomSampler()
    monkeypatch.setattr(sampler, "sample_independent", raising(KeyError("mine")))
    with pytest.raises(KeyError, match="mine"):
        Search(sampler, SPACE, 20, 0).ask(History(), 0)
    monkeypatch.setattr(GpSearcher, "suggest", raising(lt.SetupError("wrong")))
    with pytest.raises(lt.SetupError, match="wrong"):
        Search("gp", SPACE, 20, 0).ask(History(), 0)


@pytest.mark.parametrize(("size", "expected"), [(20, "grid"), (21, "gp")])
def test_without_n_only_a_small_space_is_a_grid(size, expected):
    assert method_for("auto", Space(read_arguments({"k": lt.integer(1, size)}).parameters), None) == expected


def test_without_n_the_search_stays_with_gp_and_models_a_bounded_sample(monkeypatch):
    monkeypatch.setitem(sys.modules, "labtrials.search.hyperopt_search", None)  # Importing it now fails.
    process, modelled = model_process.shared(), []
    call = process.call

    def counting(user, function, encoding, evidence, *rest):
        modelled.append(len(evidence.tried))
        return call(user, function, encoding, evidence, *rest)

    monkeypatch.setattr(process, "call", counting)
    search = Search("auto", SPACE, None, 0)
    assert SPACE.contains(search.ask(history_of(5000), 5000))
    search.close()
    assert modelled == [130] and not search.warnings
