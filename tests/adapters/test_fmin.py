import functools
import inspect
import os
import pickle
import random

import hyperopt
import numpy as np
import pytest
from hyperopt import hp
from hyperopt.early_stop import no_progress_loss
from hyperopt.pyll import scope
from hypothesis import given, settings
from hypothesis import strategies as st
from support.faults import strike

import labtrials as lt

X = hp.uniform("x", -1, 1)
LEAVES = [
    lambda label: hp.uniform(label, -1, 2),
    lambda label: hp.loguniform(label, -3, 0),
    lambda label: scope.int(hp.quniform(label, 0, 4, 2)),
    lambda label: hp.normal(label, 0, 1) * 2,
    lambda label: hp.randint(label, 3),
    lambda label: hp.pchoice(label, [(0.2, 1), (0.8, 2)]),
]
shapes = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(st.sampled_from(["choice", "dict", "list"]), st.lists(inner, min_size=1, max_size=3)),
    max_leaves=5,
)


def build(shape, label="p"):
    if callable(shape):
        return shape(label)
    parts = [build(each, f"{label}{index}") for index, each in enumerate(shape[1])]
    return {
        "choice": lambda: hp.choice(label, parts),
        "dict": lambda: {f"k{i}": each for i, each in enumerate(parts)},
        "list": lambda: parts,
    }[shape[0]]()


def total(value):
    parts = value.values() if isinstance(value, dict) else value
    return sum(map(total, parts)) if isinstance(value, dict | tuple) else abs(value - 0.5)


def both(fn, space, **arguments):
    """What each returns or raises, and its trials less their times."""
    outcomes = []
    for fmin in (hyperopt.fmin, lt.fmin):
        given = {
            "algo": hyperopt.tpe.suggest,
            "trials": hyperopt.Trials(),
            "rstate": np.random.default_rng(1),
        } | arguments
        try:
            result = fmin(fn, space, verbose=False, **given)
        except Exception as error:
            result = type(error), error.args
        documents = [] if given["trials"] is None else given["trials"]._dynamic_trials
        outcomes.append(
            (result, [{**each, "book_time": 0, "refresh_time": 0} for each in documents], given["rstate"].random())
        )
    assert outcomes[0] == outcomes[1]
    return outcomes[1][0], given["trials"]


def test_the_signature_is_hyperopts():
    theirs, ours = (
        [(p.name, p.default) for p in inspect.signature(f).parameters.values()] for f in (hyperopt.fmin, lt.fmin)
    )
    assert ours[:-1] == theirs


@settings(max_examples=20)
@given(shapes, st.sampled_from(["tpe", "anneal", "rand"]), st.booleans())
def test_it_makes_the_same_suggestions(shape, algorithm, argmin):
    algo = getattr(hyperopt, algorithm).suggest
    algo = functools.partial(algo, n_startup_jobs=4) if algorithm == "tpe" else algo
    assert len(both(total, build(shape), algo=algo, max_evals=10, return_argmin=argmin)[1]) == 10


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_evals": 50, "loss_threshold": 0.2},
        {"max_evals": 50, "early_stop_fn": no_progress_loss(3)},
        {"max_evals": 7, "max_queue_len": 3, "algo": hyperopt.rand.suggest},
        {"max_evals": 4, "trials": None, "points_to_evaluate": [{"x": 0.0}, {"x": 0.5}]},
        {"max_evals": 1, "trials": None, "points_to_evaluate": [{"x": 0.0}]},
        {"max_evals": 0},
        {"timeout": -1},
    ],
)
def test_the_arguments_mean_the_same(arguments):
    both(abs, X, **arguments)


def test_result_dicts_and_attachments_come_back_whole(isolation):
    def objective(x):
        status = hyperopt.STATUS_OK if x > 0 else hyperopt.STATUS_FAIL
        return {"status": status, "loss": x, "extra": (range(3), 1j), "attachments": {"blob": b"1" * 3_000_000}}

    both(objective, X, max_evals=4)
    trials = hyperopt.Trials()
    lt.fmin(objective, X, max_evals=3, trials=trials, isolation=isolation, rstate=np.random.default_rng(1))
    assert len(trials.trial_attachments(trials.trials[2])["blob"]) == 3_000_000


class Particular(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def _picky(x):
    if x < 0:
        raise Particular("not", "negative")
    return x


@pytest.mark.parametrize("catch", [False, True])
@pytest.mark.parametrize("objective", [_picky, lambda x: {"loss": x}, lambda x: {"status": "ok"}, lambda x: 1 / 0])
def test_exceptions_are_the_same(objective, catch):
    both(objective, X, max_evals=7, catch_eval_exceptions=catch)


def test_a_notebooks_own_exception_can_be_caught(kernel):
    kernel.run("from hyperopt import hp\nclass Mine(Exception): pass\ndef fail(x): raise Mine(x)")
    assert (
        kernel.run(
            "try:\n    lt.fmin(fail, hp.uniform('x', 0, 1), max_evals=2)\nexcept Mine:\n    print('caught')"
        ).stdout
        == "caught\n"
    )


def test_the_leak_is_gone_and_a_crash_is_a_failed_result():
    leaked, trials = [], hyperopt.Trials()

    def objective(x):
        leaked.append(x)
        return strike("segfault") if x < 0 else len(leaked)

    lt.fmin(objective, X, max_evals=8, trials=trials, rstate=np.random.default_rng(0), workers=2, name="s")
    assert leaked == [] and set(trials.losses()) == {1, None} and len(lt.load("s").trials) == 8
    assert "SIGSEGV" in next(each["failure"] for each in trials.results if each["status"] == "fail")


def test_it_saves_and_resumes_and_keeps_repeated_points():
    for count in (3, 5):
        lt.fmin(abs, hp.choice("k", [1, 2]), max_evals=count, trials_save_file="trials.pkl")
        with open("trials.pkl", "rb") as file:
            assert len(pickle.load(file).losses()) == count
    assert os.listdir() == ["trials.pkl"]


def test_timeout_and_annotations():
    def objective(x: X):
        return x

    assert -1 < lt.fmin(objective, "annotated", timeout=0.3)["x"] < 1


def test_what_cannot_work_is_refused_or_warned_of():
    with pytest.raises(lt.SetupError, match="pass_expr_memo_ctrl"):
        lt.fmin(hyperopt.fmin_pass_expr_memo_ctrl(lambda **_: 0), X, max_evals=1)
    with pytest.raises(lt.SetupError, match="Use max_evals"):
        lt.fmin(abs, X, n=3)
    with pytest.warns(UserWarning, match=r"np\.log\(0\.0001\), np\.log\(0\.1\)"):
        lt.fmin(abs, hp.loguniform("lr", 1e-4, 0.1), max_evals=1)


def test_caught_memory_errors_do_not_end_it_early():
    assert (
        len(both(lambda x: strike("MemoryError"), X, max_evals=7, catch_eval_exceptions=True)[1]._dynamic_trials) == 7
    )


def test_its_sweep_says_what_it_cannot_give():
    lt.fmin(abs, X, max_evals=4)
    for method in (lt.last().importance, lt.last().to_hyperopt):
        with pytest.raises(lt.SetupError, match=r"came from lt\.fmin"):
            method()


def test_a_generator_in_the_space_gives_each_trial_other_numbers():
    trials = hyperopt.Trials()
    lt.fmin(float, scope.normal(0, 1, rng=np.random.default_rng(3)) + hp.choice("k", [0]), max_evals=5, trials=trials)
    assert len(set(trials.losses())) == 5


@pytest.mark.parametrize(("seed", "noise"), [(np.random.seed, np.random.rand), (random.seed, random.random)])
def test_seeding_the_notebook_repeats_a_noisy_run_and_another_seed_does_not(seed, noise):
    def losses(number):
        seed(number)
        trials = hyperopt.Trials()
        lt.fmin(lambda x: noise(), X, max_evals=3, trials=trials, rstate=np.random.default_rng(7))
        return trials.losses()

    assert losses(5) == losses(5) and len({*losses(5), *losses(6)}) == 6


@pytest.mark.parametrize("workers", [1, 2])
def test_a_stopping_rule_goes_by_the_trials_that_did_not_crash(workers):
    def objective(x):
        return 1 if lt.current().number % 2 else strike("segfault")

    trials = hyperopt.Trials()
    lt.fmin(objective, X, max_evals=40, trials=trials, early_stop_fn=no_progress_loss(4), workers=workers)
    assert 4 <= trials.losses().count(1) <= 3 + workers**2 and trials.losses()[0] is None
