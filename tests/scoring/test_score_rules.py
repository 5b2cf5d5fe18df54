"""The rules for scores in real sweeps, where no framework is needed."""

import warnings

import numpy as np
import optuna
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import RandomizedSearchCV, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import labtrials as lt

X, y = load_wine(return_X_y=True)
K = {"k": lt.integer(1, 3)}
MEASURES = {
    "accuracy": lambda k: metrics.accuracy_score(y, DecisionTreeClassifier(max_depth=k).fit(X[::2], y[::2]).predict(X)),
    "r2": lambda k: Ridge(100**-k).fit(X, y).score(X, y),
    "folds": lambda k: cross_validate(Ridge(100**-k), X, y, scoring="neg_mean_absolute_error")["test_score"].mean(),
}


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_gain_is_maximised_where_the_code_does_not_show_it(name, sign):
    sweep = lt.sweep(lambda k: np.multiply(sign, MEASURES[name](k)), K, name="s")
    for each in (sweep, lt.load("s")):
        assert sign * each.best.score == max(sign * trial.score for trial in each.trials)
    assert ("maximising" in repr(sweep)) == (sign == 1)


def test_an_error_that_a_scorer_gives_as_it_is_stays_minimised():
    scorer = metrics.make_scorer(metrics.mean_squared_error)
    sweep = lt.sweep(lambda k: cross_validate(Ridge(k), X, y, scoring=scorer)["test_score"].mean(), K)
    assert "minimising" in repr(sweep)


def test_a_lone_variable_is_asked_about_with_the_line_to_write(kernel):
    assert "--maximize accuracy" in kernel.fails("%%trial s --workers 1\nk = lt.integer(1, 3)\naccuracy = k / 3")
    assert kernel.value("len(s.trials)") == 1


def test_the_users_direction_stands_and_a_stored_sweep_keeps_an_inferred_one():
    assert lt.sweep(MEASURES["r2"], K, minimize=True).best.params == {"k": 1}
    for n in (2, 3):
        sweep = lt.sweep(lambda k: lt.log(loss=k, val_accuracy=k / 7), K, name="s", n=n, search="grid")
    assert (sweep.revision, sweep.best.score, sweep.best.rerun().score) == (1, 3 / 7, 3 / 7)
    assert "the score is val_accuracy as last logged" in repr(sweep)


def test_a_table_of_an_inferred_gain_teaches_upwards():
    def train(k):
        lt.log(val_auc=k / 50)

    table = lt.sweep(train, {"k": lt.integer(1, 40)}, n=12, search="random", seed=0).df
    assert lt.sweep(train, {"k": lt.integer(1, 40)}, n=1, learn_from=table).best.params["k"] >= table.k.max()


def test_a_question_stops_even_a_grid_at_its_first_trial():
    with pytest.raises(lt.TrialError, match=r"candidates are val_a_loss, val_b_loss.*--minimize val_a_loss"):
        lt.sweep(lambda k: lt.log(loss=1, val_a_loss=k, val_b_loss=k), K, workers=1)
    assert len(lt.last().trials) == 1


def test_folds_whose_steps_start_again_are_asked_about_and_phases_are_not():
    def train(k, goes_on):
        for part in range(3):
            for step in range(4):
                lt.log(step=step, val_loss=k / (1 + step + 4 * part * goes_on))

    assert lt.sweep(train, K | {"goes_on": True}, minimize="val_loss").best.score == 1 / 12
    with pytest.raises(lt.TrialError, match="3 fits whose steps start again"):
        lt.sweep(train, K | {"goes_on": False}, minimize="val_loss")


@pytest.mark.parametrize(
    ("options", "after", "score"),
    [("", "", 2), ("", "val_loss = 7", 7), ("--score-at best", "val_loss = 7", 1), ("", "val_loss += 1", 201)],
)
@pytest.mark.parametrize("named", ["", "--minimize val_loss"])
def test_of_a_name_that_is_logged_and_assigned_the_last_counts(kernel, options, after, score, named):
    loop = "for mean in (3, 1, 2):\n    val_loss = 100 * mean\n    lt.log(val_loss=val_loss / 100)\n"
    kernel.run(f"%%trial s {named} {options}\n{loop}{after}")
    assert kernel.value("s.best.score") == score


@pytest.mark.parametrize("isolation", ["fork", "spawn", "none"])
@pytest.mark.parametrize(
    "line", ["%run job.py {k}", "%run -m job {k}", "!{python} job.py {k}", "out = !{python} job.py {k}"]
)
def test_a_script_that_fails_fails_its_trial(kernel, tmp_path, line, isolation):
    (tmp_path / "job.py").write_text("import sys\nassert sys.argv[1] != '1'\nsys.exit(3 * (sys.argv[1] == '2'))")
    kernel.run("import sys\npython = sys.executable")
    kernel.run(f"%%trial s --isolation {isolation}\nk = lt.integer(1, 3)\n{line}\nk")
    assert kernel.value("[t.status == 'ok' for t in s.trials], s.best.score") == ([False, False, True], 3)
    kernel.run("!exit 1")


def test_a_trial_that_reads_the_exit_code_deals_with_it(kernel):
    kernel.run("%%trial s\n!exit 4\nscore = _exit_code")
    assert kernel.value("s.best.score") == 4


def train_with_curve(x, curve, goes_with_it):
    for step in range(8):
        lt.log(**{curve: (x if goes_with_it else 1 - x) + 1 / (1 + step)})
    return 3 * x + 0.123


@pytest.mark.parametrize(("curve", "trials_before"), [("val_loss", 4), ("loss", 6)])
@pytest.mark.parametrize("goes_with_it", [True, False])
def test_another_curve_prunes_only_once_it_has_gone_with_the_score(curve, trials_before, goes_with_it):
    space = {"x": lt.uniform(0, 1), "curve": curve, "goes_with_it": goes_with_it}
    sweep = lt.sweep(train_with_curve, space, n=20, prune=True, search="random", seed=0, workers=1)
    statuses = list(sweep.df.status)
    assert set(statuses[:trials_before]) == {"ok"} and ("pruned" in statuses) == goes_with_it


def test_a_new_option_is_not_held_to_the_curves_of_the_others():
    def train(x, unit):
        for step in range(8):
            lt.log(val_loss=(x + 1 / (1 + step)) * (1000 if unit == "grams" else 1))
        return x + 0.123 - (unit == "grams")

    starts = [{"x": x / 7, "unit": "kilograms"} for x in range(1, 6)] + [{"x": 0.5, "unit": "grams"}]
    space = {"x": lt.uniform(0, 1), "unit": lt.choice(["kilograms", "grams"])}
    sweep = lt.sweep(train, space, n=6, start_from=starts, prune=True, workers=1)
    assert sweep.trials[4].status == "pruned" and sweep.best.number == 5


@pytest.mark.parametrize(
    ("estimator", "space", "options"),
    [
        (KNeighborsClassifier(), {"n_neighbors": [3, 150]}, {"error_score": 0}),
        (KNeighborsClassifier(), {"n_neighbors": [3, 150]}, {}),
        (LogisticRegression(), {"max_iter": [1, 2]}, {}),
    ],
)
def test_search_cv_warns_as_scikit_learn_does(estimator, space, options):
    def warned(kind):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            search = kind(estimator, space, n_iter=2, cv=2, scoring="neg_log_loss", **options).fit(X, y)
        scores = sorted(map(str, search.cv_results_["mean_test_score"].round(9)))
        return sorted((each.category.__name__, str(each.message)[:25]) for each in seen), scores

    assert warned(lt.SearchCV) == warned(RandomizedSearchCV) and warned(lt.SearchCV)[0]


@pytest.mark.parametrize("values", [[0.25, 0.5, 1.0], [1, 2, 3]])
def test_listed_values_of_a_distribution_stay_as_they_are(values):
    space = {"max_features": stats.rv_discrete(values=(values, [0.2, 0.2, 0.6]))}
    search = lt.SearchCV(DecisionTreeClassifier(), space, n_iter=6, cv=2, random_state=0).fit(X, y)
    assert {repr(each["max_features"]) for each in search.cv_results_["params"]} <= set(map(repr, values))


def test_catch_does_not_hide_an_error_of_the_sampler():
    class Broken(optuna.samplers.RandomSampler):
        def after_trial(self, *_):
            raise KeyError("the sampler")

    with pytest.raises(KeyError, match="the sampler"):
        lt.optimize(optuna.create_study(sampler=Broken()), lambda t: t.suggest_float("x", 0, 1), 3, catch=(Exception,))
