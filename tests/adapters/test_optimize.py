"""`lt.optimize` beside Optuna's own loop."""

import math
import os
import signal
import threading
import time

import optuna
import pytest
from optuna import pruners, samplers
from optuna.trial import TrialState

import labtrials as lt

pytestmark = [pytest.mark.oldest, pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*experimental")]
optuna.logging.set_verbosity(optuna.logging.ERROR)


def objective(trial):
    x = trial.suggest_float("x", -3, 3)
    kind = trial.suggest_categorical("kind", ["a", None, 2.5])
    extra = trial.suggest_int("k", 1, 64, log=True) if kind == "a" else trial.suggest_float("s", 0, 1, step=0.25)
    trial.set_user_attr("seen", [trial.number, sorted(trial.params), len(trial.study.trials)])
    for step in range(5):
        trial.report(x * x + extra / (1 + step), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    if trial.number == 3:
        raise KeyError("caught")
    return math.nan if trial.number == 4 else None if trial.number == 5 else x * x + trial.suggest_uniform("u", 0, 1)


def facts(study):
    names = (
        "number",
        "state",
        "values",
        "params",
        "distributions",
        "intermediate_values",
        "user_attrs",
        "system_attrs",
    )
    return [[getattr(trial, name) for name in names] for trial in study.trials]


def both(make, function, *arguments, ours=None, **keywords):
    theirs, mine = make(), make()
    theirs.optimize(function, *arguments, **keywords)
    sweep = lt.optimize(mine, function, *arguments, **keywords, **(ours or {}))
    assert facts(mine) == facts(theirs)
    return mine, sweep


@pytest.mark.parametrize(
    ("sampler", "pruner"),
    [
        (lambda: samplers.TPESampler(seed=0, n_startup_trials=4), lambda: pruners.MedianPruner(2)),
        (lambda: samplers.TPESampler(seed=1, multivariate=True, group=True), lambda: pruners.HyperbandPruner(1, 5)),
        (lambda: samplers.RandomSampler(0), pruners.SuccessiveHalvingPruner),
        (lambda: samplers.QMCSampler(seed=0), lambda: pruners.PercentilePruner(50, 2)),
        (lambda: samplers.NSGAIISampler(seed=0, population_size=4), pruners.NopPruner),
    ],
    ids=["tpe", "hyperband", "random", "qmc", "nsga"],
)
def test_the_study_ends_up_as_under_optuna(sampler, pruner):
    def make():
        study = optuna.create_study(sampler=sampler(), pruner=pruner(), study_name="same")
        study.enqueue_trial({"x": 0.5, "kind": "a"}, user_attrs={"why": "a hunch"})
        return study

    study, sweep = both(make, objective, 16, catch=KeyError)
    assert (sweep.best.number, sweep.best.score, sweep.best.params) == (
        study.best_trial.number,
        study.best_value,
        study.best_params,
    )
    assert [each.status == "pruned" for each in sweep.trials] == [e.state == TrialState.PRUNED for e in study.trials]
    assert sweep.best.metrics["score"] == list(study.best_trial.intermediate_values.items())


@pytest.mark.parametrize("isolation", ["clean", "spawn", "none"])
def test_on_every_path_with_a_database(isolation):
    def make():
        url = f"sqlite:///{len(os.listdir())}.db"
        return optuna.create_study(storage=url, sampler=samplers.TPESampler(seed=0), direction="maximize")

    study, sweep = both(make, objective, 3, ours={"isolation": isolation})
    assert sweep.best.score == study.best_value


def test_a_grid_stops_the_study_itself():
    def make():
        return optuna.create_study(sampler=samplers.GridSampler({"k": [1, 2, 3]}, seed=0))

    assert len(both(make, lambda trial: trial.suggest_int("k", 1, 3))[1].trials) == 3


def test_several_objectives_and_constraints():
    def two(trial):
        x = trial.suggest_float("x", 0, 1)
        return x, 1 - x * x

    def make(**directions):
        sampler = samplers.TPESampler(seed=0, n_startup_trials=4, constraints_func=lambda t: [0.5 - t.params["x"]])
        return optuna.create_study(sampler=sampler, **directions)

    study, sweep = both(lambda: make(directions=["minimize", "maximize"]), two, 8)
    assert [[*each.results.values()] for each in sweep.trials] == [each.values for each in study.trials]
    study, sweep = both(make, lambda trial: two(trial)[0], 10)
    assert sweep.best.score == study.best_value >= 0.5 > sweep.df.score.min()


class Refusal(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")


def test_an_exception_that_is_not_caught_is_raised_as_it_was():
    def refuse(trial):
        raise Refusal(trial.suggest_int("k", 7, 7), "no")

    with pytest.raises(Refusal, match="7: no"):
        lt.optimize(study := optuna.create_study(), refuse, 5)
    assert [each.state for each in study.trials] == [TrialState.FAIL]
    with pytest.raises(ValueError, match="low"):
        lt.optimize(study, lambda trial: trial.suggest_float("x", 1, 0), 5)


@pytest.mark.parametrize("isolation", ["fork", "clean"])
def test_the_study_that_the_objective_reads_is_the_real_one(isolation):
    study, calls = optuna.create_study(), []

    def stopping(trial):
        study.set_user_attr("last", trial.number)
        if trial.number == 2:
            study.stop()
        return study.best_value + 1 if trial.number else 0

    lt.optimize(study, stopping, isolation=isolation, callbacks=[lambda s, t: calls.append((s is study, t.value))])
    assert (calls, study.user_attrs) == ([(True, 0), (True, 1), (True, 1)], {"last": 2})
    sweep = lt.optimize(study, lambda trial: 5, callbacks=[lambda study, _: study.stop()])
    assert [each.number for each in sweep.trials] == [0, 1, 2, 3]


def test_a_timeout_lets_the_running_trial_finish():
    lt.optimize(study := optuna.create_study(), lambda trial: time.sleep(0.6) or 1, timeout=0.3)
    assert [each.state for each in study.trials] == [TrialState.COMPLETE]


def test_a_fault_is_a_failed_trial_with_its_cause():
    faults = [lambda: os.kill(os.getpid(), signal.SIGSEGV), threading.Event().wait, lambda: b"x" * 2**30, float]
    study = optuna.create_study(storage="sqlite:///faults.db")
    sweep = lt.optimize(study, lambda trial: faults[trial.number](), 4, n_jobs=2, memory="200MB", trial_timeout=3)
    assert [each.status for each in sweep.trials] == ["crashed", "timeout", "oom", "ok"]
    assert [each.state for each in study.trials] == [TrialState.FAIL] * 3 + [TrialState.COMPLETE]
    for trial, words in zip(study.trials, ("SIGSEGV", "past its limit", "out of memory"), strict=False):
        assert words in trial.system_attrs["fail_reason"]


def test_an_interrupt_leaves_no_row_running(request):
    # A shell has its background jobs ignore it.
    kernel, before = os.getpid(), signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupting(trial):
        if trial.number == 1:
            os.kill(kernel, signal.SIGINT)
        threading.Event().wait()

    with pytest.raises(KeyboardInterrupt):
        lt.optimize(study := optuna.create_study(), interrupting, 5, workers=2)
    assert [each.state for each in study.trials] == [TrialState.FAIL] * 2


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_choices_may_be_objects():
    def chosen(trial):
        return trial.suggest_categorical("f", [lambda: 1, lambda: 2])()

    study = optuna.create_study(sampler=samplers.RandomSampler(0))
    for _ in range(2):
        lt.optimize(study, chosen, 4)
    assert [each.params["f"]() for each in study.trials] == [each.value for each in study.trials]
    assert {each.value for each in study.trials} == {1, 2}


def test_our_search_takes_the_samplers_place_and_learns_from_earlier_trials():
    def bowl(trial):
        shift = trial.suggest_float("y", 0, 1) if trial.suggest_categorical("kind", ["a", "b"]) == "a" else 1
        return -((trial.suggest_float("x", -5, 5) - 2) ** 2) - shift

    study = optuna.create_study(direction="maximize", sampler=(sampler := samplers.RandomSampler(0)))
    study.optimize(bowl, 15)
    sweep = lt.optimize(study, bowl, 8, search="auto", seed=0)
    assert study.sampler is sampler and sweep.best.score > -0.05 > max(each.value for each in study.trials[:15])


def test_what_it_cannot_do_is_refused():
    with pytest.raises(lt.SetupError, match=r"does not take n\. Use n_trials"):
        lt.optimize(optuna.create_study(), float, n=3)
    with pytest.raises(lt.SetupError, match="takes an Optuna study"):
        lt.optimize(objective, optuna.create_study())


def test_optunas_own_pruning_callbacks_work():
    integration = pytest.importorskip("optuna_integration")
    import numpy

    def boosted(trial):
        import xgboost

        rows = numpy.random.default_rng(0).random((200, 3))
        data, history = xgboost.DMatrix(rows, rows.sum(1)), {}
        callbacks = [integration.XGBoostPruningCallback(trial, "valid-rmse")]
        params = {"eta": trial.suggest_float("eta", 1e-3, 1, log=True), "nthread": 1}
        xgboost.train(
            params, data, 8, evals=[(data, "valid")], callbacks=callbacks, evals_result=history, verbose_eval=0
        )
        return history["valid"]["rmse"][-1]

    study, _ = both(
        lambda: optuna.create_study(sampler=samplers.RandomSampler(0), pruner=pruners.MedianPruner(2)), boosted, 8
    )
    assert {each.state for each in study.trials} == {TrialState.COMPLETE, TrialState.PRUNED}


def test_an_error_in_the_samplers_constraints_is_raised():
    study = optuna.create_study(sampler=samplers.TPESampler(constraints_func=lambda trial: [trial.user_attrs["c"]]))
    with pytest.raises(KeyError, match="c"):
        lt.optimize(study, lambda trial: 1, 2)
