"""Learning from earlier results, in real sweeps."""

import math

import hyperopt
import numpy as np
import optuna
import pandas
import pytest

import labtrials as lt

SPACE = {"x": lt.uniform(0, 1), "kind": lt.choice(["a", "b", "c"])}


def bowl(x, kind, **_):
    return (x - 0.83) ** 2 + (kind != "c")


def table(sign=1, count=30):
    rows = [{"x": x, "kind": "abc"[at % 3]} for at, x in enumerate(np.linspace(0, 1, count))]
    return pandas.DataFrame(row | {"score": sign * 100 * bowl(**row)} for row in rows)


def earlier(form):
    if form == "study":
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
        study.optimize(lambda t: -bowl(t.suggest_float("x", 0, 2), t.suggest_categorical("kind", [*"cab"])), 60)
        return study
    if form == "hyperopt":
        space = {"x": hyperopt.hp.uniform("x", 0, 1), "kind": hyperopt.hp.choice("kind", [*"abc"])}
        random = {"algo": hyperopt.rand.suggest, "rstate": np.random.default_rng(0), "verbose": False}
        hyperopt.fmin(
            lambda params: bowl(**params), space, max_evals=40, trials=(trials := hyperopt.Trials()), **random
        )
        return trials
    if form in ("sweep", "name"):
        sweep = lt.sweep(
            bowl, SPACE, name="old", n=12, start_from=table(count=12).drop(columns="score").to_dict("records")
        )
        return sweep if form == "sweep" else "old"
    return table() if form == "table" else [table(), table(count=7).rename(columns={"x": "param_x"})]


@pytest.mark.parametrize("form", ["table", "list", "study", "hyperopt", "sweep", "name"])
def test_each_kind_of_history_guides_the_search_and_is_no_part_of_it(form, capsys):
    sweep = lt.sweep(bowl, SPACE, n=3, learn_from=earlier(form), seed=0, workers=1)
    assert len(sweep.trials) == 3 and sweep.trials[0].score < 0.04 and sweep.best.score == bowl(**sweep.best.params)
    assert "Learning from" in capsys.readouterr().out and "learnt from" in repr(sweep)


def test_a_table_from_a_file_teaches_what_its_sweep_would():
    best = {"shape": (3, 4), "depth": None, "rate": "0.5"}
    space = {name: lt.choice([1, "a", 8, each, 0.25]) for name, each in best.items()}

    def distance(**params):
        return sum(params[name] != each for name, each in best.items())

    lt.sweep(distance, space, n=4, start_from=[best], search="random", seed=0).to_csv("earlier.csv")
    assert lt.sweep(distance, space, n=1, learn_from=pandas.read_csv("earlier.csv"), seed=0).best.params == best


def test_a_new_revision_learns_unless_it_has_a_seed_or_is_told_not_to(kernel):
    cell = "%%trial s -n {} --workers 1 {}\nx = lt.uniform(0, 1)\n{}\n{} * (x - 0.83) ** 2"
    kernel.run(cell.format(10, "", "", 1))
    best = kernel.value("s.best.params['x']")
    assert "Learning from revision 1 (10 trials)" in kernel.run(cell.format(1, "", "y = lt.integer(1, 99)", 50)).stdout
    assert kernel.value("s.best.params['x'], 'learnt from revision 1' in repr(lt.load('s'))") == (best, True)
    for scale, option in enumerate(["--seed 1", "--learn-from off"], 2):
        assert "Learning" not in kernel.run(cell.format(1, option, "", scale)).stdout
        assert abs(kernel.value("s.best.params['x']") - 0.5) < 0.1


@pytest.mark.parametrize("edit", [{"epochs": lt.integer(30, 60)}, {"y": lt.uniform(0, 1)}])
def test_an_edit_of_the_space_alone_learns_from_the_trials_that_it_leaves_out(edit, capsys):
    space = SPACE | {"epochs": lt.integer(2, 5)}
    lt.sweep(bowl, space, name="s", n=3, start_from={"x": 0.83, "kind": "c"})
    sweep = lt.sweep(bowl, space | edit, name="s", n=1)
    assert (sweep.revision, sweep.best.score) == (1, 0)
    assert "Learning from the earlier ranges (3 trials)" in capsys.readouterr().out


def test_a_parameter_with_several_ranges_teaches_by_its_values():
    def trial():
        depth = lt.suggest("depth", lt.integer(5, 50))
        return abs(depth - 40) + abs(lt.suggest("k", lt.integer(1, depth)) - 30)

    best, space = {"depth": 40, "k": 30}, dict.fromkeys(("depth", "k"), lt.integer(1, 50))
    old = lt.sweep(trial, n=6, seed=0, start_from=best)
    assert lt.sweep(trial, n=1, learn_from=old).best.params == best
    assert lt.sweep(lambda depth, k: 0, space, n=1, learn_from=old).best.params == best


def test_a_hyperopt_expression_teaches_and_learns_by_its_value():
    def trial(lr, kind):
        return abs(math.log10(lr) + 2.5)

    kinds = {"kind": hyperopt.hp.choice("kind", ["a", "b"])}
    raw, plain = kinds | {"lr": 10 ** hyperopt.hp.uniform("lr", -5, -1)}, kinds | {"lr": lt.loguniform(1e-5, 0.1)}
    old = lt.sweep(trial, raw, n=8, seed=0)
    for space in (raw, plain):
        assert lt.sweep(trial, space, n=1, learn_from=old).best.params == old.best.params
    from_values = lt.sweep(trial, raw, n=1, learn_from=old.df).best.params
    assert from_values["kind"] == old.best.params["kind"] and 1e-4 < from_values["lr"] < 1e-2


def test_a_table_teaches_within_the_limits_and_may_have_a_parameter_called_loss():
    history = pandas.DataFrame({"x": [0.1, 0.4, 0.9], "loss": [*"abc"], "accuracy": [1, 2, 3], "size": [1, 2, 3]})
    space, goal = {"x": SPACE["x"], "loss": lt.choice([*"acdeb"])}, {"maximize": "accuracy", "require": "size < 3"}
    sweep = lt.sweep(lambda x, loss: {"accuracy": x, "size": x}, space, n=1, learn_from=history, **goal)
    assert sweep.best.params == {"x": 0.4, "loss": "b"}


def test_a_study_teaches_within_its_constraints():
    study, space = optuna.create_study(), {"x": optuna.distributions.FloatDistribution(0, 1)}
    for x in (0.1, 0.6, 0.9):
        facts = {"params": {"x": x}, "value": x, "system_attrs": {"constraints": [0.5 - x]}}
        study.add_trial(optuna.trial.create_trial(distributions=space, **facts))
    assert lt.sweep(lambda x: x, {"x": SPACE["x"]}, n=1, learn_from=study).best.score == 0.6


def test_a_history_that_is_wrong_is_outgrown():
    assert lt.sweep(bowl, SPACE, n=20, learn_from=table(sign=-1), seed=0, workers=1).best.score < 0.01


def test_what_failed_earlier_is_avoided():
    history = pandas.DataFrame({"x": (xs := np.linspace(0, 1, 30)), "score": np.where(xs > 0.4, math.nan, -xs)})
    sweep = lt.sweep(
        lambda x: -x if x <= 0.4 else math.nan, {"x": SPACE["x"]}, n=6, learn_from=history, seed=0, workers=1
    )
    assert (sweep.df.status == "ok").sum() >= 5


def test_what_was_pruned_earlier_is_not_taken_for_a_failure():
    def train(x):
        for epoch in range(20):
            lt.log(loss=x * x + 1 / (1 + epoch))
        return {"gain": x, "cost": x * x}

    space, options = {"x": SPACE["x"]}, {"seed": 0, "workers": 1}
    pruned = lt.sweep(train, space, n=8, minimize="loss", prune=True, **options)
    sweep = lt.sweep(train, space, n=6, maximize="gain", minimize="cost", learn_from=pruned, **options)
    assert set(pruned.df.query("x > 0.6").status) == {"pruned"} and sweep.best.score > 0.9


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"learn_from": "nothing"}, "no sweep 'nothing'"),
        ({"learn_from": "earlier.csv"}, "pandas.read_csv"),
        ({"learn_from": {"x": 1}}, "use start_from"),
        ({"learn_from": table().drop(columns="score")}, "needs a column of scores"),
        ({"learn_from": table().set_axis(["p", "q", "score"], axis=1)}, "none of this sweep's parameters"),
        ({"learn_from": table(), "search": "random"}, "learns nothing"),
    ],
)
def test_what_cannot_be_learnt_from_is_refused(given, words):
    with pytest.raises(lt.SetupError, match=words):
        lt.sweep(bowl, SPACE, **given)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((lambda x: {"m": x}, "minimize"), (lambda x: {"m": 1 - x}, "maximize")),
        ((lambda x: {"m": -x}, "maximize"), (lambda x: {"m": x}, "minimize")),
        ((lambda x: {"m": x}, "maximize"), (None, "minimize")),
    ],
    ids=["an error becomes an accuracy", "and back", "only the direction is mended"],
)
def test_a_score_that_is_turned_round_starts_at_the_earlier_best(before, after):
    space = {"x": lt.uniform(0, 1)}
    earlier = lt.sweep(before[0], space, n=4, search="random", name="s", **{before[1]: "m"})
    sweep = lt.sweep(after[0] or before[0], space, n=1, name="s", **{after[1]: "m"})
    assert sweep.trials[0].params["x"] == earlier.df.x.min()
