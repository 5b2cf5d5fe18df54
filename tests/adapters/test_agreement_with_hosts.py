"""A stand-in's sweep shows what its host has."""

import os
import subprocess
import sys

import optuna
import pytest
from support import agreement

import labtrials as lt


def objective(trial):
    x = trial.suggest_float("x", 0, 1) + trial.suggest_categorical("k", [0, 1])
    trial.report(x, 0)
    if trial.number == 1:
        raise optuna.TrialPruned
    return 1 / (trial.number - 2) * 0 + x


def test_optimize_has_the_studys_other_trials():
    study, heard = optuna.create_study(study_name="a"), []
    study.enqueue_trial({"x": 0.0, "k": 0})
    study.optimize(objective, n_trials=3, catch=ZeroDivisionError)
    sweep = lt.optimize(study, objective, 2, name="s", callback=lambda trial: heard.append(trial.number))
    assert list(sweep.df.status) == ["ok", "pruned", "failed", "ok", "ok"] and heard == [3, 4]
    assert agreement.check(sweep) == 0 and sweep.best.params == study.best_params
    study.optimize(objective, n_trials=1)
    sweep = lt.optimize(study, objective, 1, name="s")
    assert [trial.params for trial in sweep.trials] == [trial.params for trial in study.trials] and sweep.revision == 1


def test_a_study_that_is_made_anew_does_not_inherit_the_stored_trials(capsys):
    for _ in range(2):
        study = optuna.create_study(study_name="a")
        sweep = lt.optimize(study, lambda trial: trial.suggest_float("x", 0, 1), 2, name="s")
    assert (sweep.revision, len(sweep.trials), sweep.best.score) == (2, 2, study.best_value)
    assert "the study does not have its stored trials" in capsys.readouterr().out


KILLED = """
import os, time, optuna, labtrials as lt
kernel = os.getpid()
study = optuna.load_study(study_name="s", storage="sqlite:///o.db")
lt.optimize(study, lambda trial: os.kill(kernel, 9) or time.sleep(30), 1)
"""


def test_optimize_fails_the_row_of_a_killed_kernel_and_no_other():
    study = optuna.create_study(study_name="s", storage="sqlite:///o.db")
    study.ask()
    assert subprocess.run([sys.executable, "-c", KILLED], capture_output=True).returncode == -9
    sweep = lt.optimize(study, lambda trial: os.getpid(), 1)
    assert [trial.state.name for trial in study.trials] == ["RUNNING", "FAIL", "COMPLETE"]
    assert "its kernel died" in sweep.trials[0].error


def test_a_search_of_scikit_learn_cannot_be_taken_further_behind_its_back():
    from sklearn.dummy import DummyRegressor

    space = {"quantile": lt.uniform(0, 1)}
    search = lt.SearchCV(DummyRegressor(strategy="quantile"), space, n_iter=2, cv=2).fit([[0]] * 6, range(6))
    for go_on in (lambda: search.sweep_.more(1), search.sweep_.confirm, search.sweep_.explore):
        with pytest.raises(lt.SetupError, match=r"cv_results_.*larger n_iter"):
            go_on()
    assert list(search.sweep_.df.score) == pytest.approx(list(search.cv_results_["mean_test_score"]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_a_choice_of_scikit_learn_that_has_not_the_best_score_is_named(capsys):
    from sklearn.dummy import DummyRegressor

    def search(quantiles, **options):
        median = DummyRegressor(strategy="quantile")
        return lt.SearchCV(median, {"quantile": quantiles}, n_iter=2, cv=2, **options).fit([[0]] * 6, [0, 1, 9] * 2)

    search([0.5, 1.0], refit=lambda results: int(results["mean_test_score"].argmin()))
    assert "best_params_ are those of trial 1, by the refit function. Trial 0 has" in capsys.readouterr().out
    with pytest.warns(lt.LabtrialsWarning, match="those of trial 1, by error_score=5"):
        failing = search([0.5, -1.0], error_score=5, refit=False)
    assert "1 failed: InvalidParameterError" in repr(failing.sweep_)
