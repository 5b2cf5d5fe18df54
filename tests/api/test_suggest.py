"""Dimensions anywhere: `lt.suggest`, nested spaces, and dimensions inside a cell's statements."""

import dataclasses
import math
import os
from pathlib import Path

import optuna
import pytest

import labtrials as lt
from labtrials.ui.reproduce import code_for


def network():
    depth = lt.suggest("depth", lt.integer(1, 3))
    widths = [lt.suggest(f"units_{layer}", lt.integer(1, 64, log=True)) for layer in range(depth)]
    skip = lt.suggest("skip", lt.integer(1, depth))
    activation = lt.suggest("activation", lt.choice([math.sin, math.cos]))
    assert lt.suggest("depth", lt.integer(1, 3)) == depth and lt.current().params["skip"] == skip
    return abs(sum(widths) - 40) + skip + activation(0)


def expected(params):
    widths = [params[f"units_{layer}"] for layer in range(params["depth"])]
    assert len(params) == len(widths) + 3 and 1 <= params["skip"] <= params["depth"]
    return abs(sum(widths) - 40) + params["skip"] + (params["activation"] == "cos")


def pasted(sweep, trial):
    return code_for(sweep._study, trial._record)


@pytest.mark.parametrize("search", ["auto", "tpe", "anneal", "random", optuna.samplers.TPESampler(n_startup_trials=3)])
def test_names_and_bounds_may_be_computed(search):
    sweep = lt.sweep(network, n=12, search=search, seed=1)
    assert [trial.score for trial in sweep.trials] == [expected(trial.params) for trial in sweep.trials]
    assert len(sweep.trials) == 12 and len({trial.params["depth"] for trial in sweep.trials}) > 1


@pytest.mark.parametrize("isolation", ["clean", "spawn", "none"])
def test_a_seed_gives_the_same_sweep_on_every_path(isolation):
    one, other = (lt.sweep(network, n=4, seed=3, workers=1, isolation=each) for each in ("auto", isolation))
    assert [(t.params, t.score) for t in one.trials] == [(t.params, t.score) for t in other.trials]


@pytest.mark.parametrize("search", ["grid", optuna.samplers.GridSampler({"depth": [1]})])
def test_a_search_that_needs_the_whole_space_says_so(search):
    with pytest.raises(lt.SetupError, match="needs all the parameters beforehand"):
        lt.sweep(network, search=search)


def test_a_finite_space_is_searched_through_once():
    def branch():
        return lt.suggest("b", lt.integer(1, 3)) if lt.suggest("a", lt.choice(["x", "y"])) == "x" else 0

    found = sorted(tuple(trial.params.values()) for trial in lt.sweep(branch, n=20, workers=1).trials)
    assert found == [("x", 1), ("x", 2), ("x", 3), ("y",)]


def test_it_is_stored_resumed_run_again_and_exported():
    first = lt.sweep(network, name="s", n=8, start_from=[{"depth": 3, "units_2": 5, "activation": math.cos}])
    assert first.trials[0].params.items() >= {"depth": 3, "units_2": 5, "activation": "cos"}.items()
    sweep = lt.sweep(network, name="s", n=14, start_from=[{"depth": 3, "units_2": 5, "activation": math.cos}])
    assert [each.params for each in sweep.trials[:8]] == [each.params for each in first.trials]
    assert sum(each.params.get("units_2") == 5 and bool(each._record.hints) for each in sweep.trials) == 1
    best, loaded = sweep.best, lt.load("s")
    assert (sweep.revision, len(loaded.trials), loaded.best.params) == (1, 14, best.params)
    assert best.rerun().score == lt.run(network, best.params).score == eval(pasted(sweep, best)).score == best.score
    assert loaded.importance().keys() == {name for each in sweep.trials for name in each.params}
    assert list(loaded.df.units_2.isna()) == [each.params["depth"] < 3 for each in sweep.trials]
    assert [each["misc"]["vals"]["skip"] for each in loaded.to_hyperopt()] == [[e.params["skip"]] for e in sweep.trials]


def test_values_that_do_not_fit_are_named():
    with pytest.raises(lt.SetupError, match=r"only inside a trial.*lt\.run\(fn, sweep\.best\.params\)"):
        network()
    assert "has no value" in (error := lt.run(network, {"dept": 1}).error) and "Did you mean 'dept'" in error
    with pytest.raises(lt.TrialError, match=r"start_from: depth: 9 is not in lt.integer\(1, 3\)"):
        lt.sweep(network, n=1, start_from=[{"depth": 9}])
    with pytest.warns(UserWarning, match="given for 'dept', but the trial never asked for it. Did you mean 'depth'"):
        lt.sweep(network, n=1, start_from=[{"dept": 2}])
    with pytest.raises(lt.TrialError, match=r"has drawn 'k' from lt.integer\(0, 1\), and now asks"):
        lt.sweep(lambda: sum(lt.suggest("k", lt.integer(0, top)) for top in (1, 2)), n=1)


def test_a_failure_before_the_first_suggestion_does_not_end_the_search():
    def flaky():
        if not lt.current().number:
            os._exit(1)
        return lt.suggest("x", lt.uniform(0, 1))

    assert [trial.status for trial in lt.sweep(flaky, n=3).trials] == ["crashed", "ok", "ok"]


def test_shrink_when_and_repeats_keep_one_setting():
    def train(rate):
        batch = lt.suggest("batch", lt.choice([64, 128]))
        if batch > 20 - 10 * lt.current().repeat:
            raise MemoryError
        momentum = lt.suggest("momentum", lt.uniform(1, 2, when={"rate": 1}))
        return batch + (momentum or 0)

    sweep = lt.sweep(train, {"rate": lt.choice([1, 2])}, n=4, shrink="batch", repeats=2, search="random", seed=0)
    for trial in sweep.trials:
        assert (trial.params["momentum"] is None) == (trial.params["rate"] == 2) and trial.params["batch"] == 8
        assert trial.scores == [8 + (trial.params["momentum"] or 0)] * 2 == trial.rerun().scores


def test_pruning_works_on_them():
    def train():
        level = lt.suggest("level", lt.uniform(0, 1))
        for step in range(12):
            lt.log(loss=level + 0.01 / (1 + step))

    sweep = lt.sweep(train, n=14, prune=True, search="random", workers=1, seed=0)
    assert "pruned" in set(sweep.df.status) and sweep.best.params["level"] == sweep.df.level.min()


def test_the_form_gains_controls_and_runs_their_values():
    form = lt.explore(network, search="random", seed=0)
    assert not form._controls
    form.sweep.more(10)
    form._controls["depth"].key, form._controls["units_0"].key = 1, 7
    assert form._controls["units_2"].row.layout.display == "none"
    form._run()
    form.sweep.wait()
    assert form.sweep.trials[-1].params.items() >= {"depth": 1, "units_0": 7, "skip": 1}.items()
    form._controls["depth"].pin.value = True
    form._search()
    form.sweep.wait()
    assert {trial.params["depth"] for trial in form.sweep.trials[11:]} == {1} and len(form.sweep.trials) == 21


@dataclasses.dataclass(frozen=True)
class Optimizer:
    kind: str
    lr: float
    momentum: float | None = None
    decay: float = 0.5


def test_a_nested_space_is_filled_in(isolation):
    def train(optimizer, layers, epochs):
        assert type(optimizer) is Optimizer and type(layers[1]["shape"]) is tuple
        return {"score": optimizer.lr, "got": [dataclasses.astuple(optimizer), layers, epochs]}

    optimizer = Optimizer(lt.choice(["adam", "sgd"]), lt.uniform(0, 1), lt.uniform(0, 1, when={"kind": "sgd"}))
    space = {"optimizer": optimizer, "layers": [lt.integer(1, 9), {"shape": (3, lt.integer(1, 9))}], "epochs": 2}
    sweep = lt.sweep(train, space, n=3, isolation=isolation, start_from=[{"optimizer.kind": "adam", "layers.0": 4}])
    for trial in sweep.trials:
        kind, lr, momentum, first, second, _ = trial.params.values()
        assert trial.value["got"] == [(kind, lr, momentum, 0.5), [first, {"shape": (3, second)}], 2]
    names = ["optimizer.kind", "optimizer.lr", "optimizer.momentum", "layers.0", "layers.1.shape.1", "epochs"]
    assert list(sweep.best.params) == names and sweep.trials[0].params["optimizer.momentum"] is None
    assert eval(pasted(sweep, sweep.best)).value == sweep.best.value


def test_a_dataclass_can_be_the_space_and_its_constants_count_as_code():
    def revision(decay):
        sweep = lt.sweep(lambda each: each.lr + each.decay, Optimizer("sgd", lt.choice([1]), decay=decay), name="s")
        return sweep.revision, sweep.best.params, sweep.best.score

    assert [revision(0.5), revision(0.5), revision(2)] == [(1, {"lr": 1}, 1.5), (1, {"lr": 1}, 1.5), (2, {"lr": 1}, 3)]


def by_xgboost(params):
    import xgboost

    xgboost.train(params, xgboost.DMatrix([[1], [2]], [1, 2]))


def by_lightgbm(params):
    import lightgbm

    lightgbm.LGBMRegressor(**params).fit([[1], [2]], [1, 2])


def by_scikit_learn(params):
    from sklearn import pipeline, tree

    pipeline.make_pipeline(tree.DecisionTreeRegressor(**params)).fit([[1], [2]], [1, 2])


@pytest.mark.parametrize(
    "use",
    [by_xgboost, by_lightgbm, by_scikit_learn, lambda p: 1 if p["max_depth"] else 0, lambda p: p["max_depth"] == 3],
)
def test_an_undrawn_dimension_gets_our_error(use):
    headline = lt.run(lambda: use({"max_depth": lt.integer(2, 9)})).error.partition("\n\n")[0]
    assert "SetupError" in headline and "lt.integer(2, 9)" in headline and "lt.suggest('units'" in headline


def test_another_error_is_not_blamed_on_a_dimension():
    def train():
        from sklearn.tree import DecisionTreeRegressor

        space = {"used": lt.integer(1, 2), "unused": lt.integer(1, 2)}
        DecisionTreeRegressor(max_depth=-lt.suggest("depth", space["used"])).fit([[1]], [1])

    assert "failed (depth=1): InvalidParameterError" in lt.run(train, {"depth": 1}).error


CELL = """%%trial s -n {n} --seed 0 --isolation {isolation}
import types
config = types.SimpleNamespace()
config.scale, shift = lt.choice([1, 10]), lt.integer(0, 1)
params = {{"depth": lt.integer(2, {top}), "fixed": 0}}
if lt.suggest("booster", lt.choice(["tree", "it's {{$x}} \\"dart\\""])) != "tree":
    params["drop"] = lt.uniform(0, 1)
for _ in range(3):
    params["again"] = params.get("again", 0) + dict(step=lt.integer(1, params["depth"]))["step"]
params |= {{f"unit_{{i}}": lt.integer(1, 5) for i in range(shift)}}
config.scale * sum(params.values()) + helper(rounds=lt.integer(5, 50))
"""
HELPER = (
    "def helper(rounds): return rounds * lt.suggest('act', lt.choice([abs, float]))(lt.suggest('w', lt.uniform(1, 2)))"
)


@pytest.mark.oldest
@pytest.mark.parametrize("isolation", ["fork", "clean", "none"])
def test_in_a_cell_a_dimension_is_named_by_what_receives_it(kernel, isolation):
    kernel.run(HELPER)
    kernel.run(CELL.format(n=8, top=6, isolation=isolation))
    trials = kernel.value("[(t.params, t.score) for t in s.trials]")
    for p, score in trials:
        total = p["depth"] + p.get("drop", 0) + 3 * p["step"] + p.get("unit_0", 0)
        assert score == pytest.approx(p["scale"] * total + p["rounds"] * p["w"]) and p["step"] <= p["depth"]
        assert ("drop" in p, "unit_0" in p) == (p["booster"] != "tree", p["shift"] == 1)
    assert len(trials) == 8 and kernel.value("'params' in globals()") is False
    kernel.run("from labtrials.ui.reproduce import code_for\nt = next(t for t in s.trials if 'drop' in t.params)")
    kernel.run(kernel.value("code_for(s._study, t._record)"))
    assert kernel.value("[each.score for each in lt.last().trials] == [t.score]")


def test_a_range_that_every_trial_has_can_be_edited_and_any_other_is_code(kernel):
    kernel.run(HELPER)
    kernel.run(CELL.format(n=4, top=4, isolation="auto"))
    kernel.run(CELL.format(n=6, top=9, isolation="auto"))
    assert kernel.value("s.revision, len(s.trials)") == (1, 6)
    printed = kernel.run(CELL.format(n=2, top=9, isolation="auto").replace("uniform(0, 1)", "uniform(0, 2)")).stdout
    assert kernel.value("s.revision") == 2 and 'Line 7 is now `params["drop"] = lt.uniform(0, 2)`' in printed


def test_a_grid_and_options_that_only_a_worker_can_build(kernel):
    kernel.run("made = []\ndef sizes():\n    made.append(1)\n    return [1, 2]")
    kernel.run("%%trial s --search grid\nsum(dict(a=lt.choice(sizes()), b=lt.integer(10, 11)).values())")
    assert kernel.value("[t.score for t in s.trials], made") == ([11, 12, 12, 13], [])


def test_two_that_a_trial_reaches_under_one_name_are_refused(kernel):
    cell = "%%trial s -n 3\nfor _ in 'a':\n    dict(units=lt.integer(1, 2))\n    dict(units=lt.integer(1, 2))\n0"
    assert "line 4, column 16 is named 'units', and so is the one at line 3" in (error := kernel.fails(cell))
    assert "lt.suggest" in error
    kernel.run("%%trial t -n 4\nx = lt.uniform(0, 1) if lt.current().number % 2 else lt.uniform(5, 6)\nx")
    assert kernel.value("[int(each.params['x']) for each in t.trials]") == [5, 0, 5, 0]


MODULE = """import labtrials as lt
class Model:
    def __init__(self):
        self.size = lt.suggest("size", lt.uniform(0, 1))
def build():
    return Model().size
def plot():
    return 7
"""


@pytest.mark.parametrize(
    ("before", "cell", "trials"),
    [
        ("", "from mine import build\nbuild()", 3),
        ("import mine", "mine.build()", 3),
        ("import mine", "mine.plot()", 1),
        ("from labtrials import suggest, uniform\nf = lambda: suggest('x', uniform(0, 1))", "f()", 3),
        ("space = {'x': lt.uniform(0, 1)}", "for name, each in space.items():\n    x = lt.suggest(name, each)\nx", 3),
        ("LR = lt.uniform(0, 1)", "dict(lr=LR)['lr']", 3),
        ("from hyperopt import tpe", "lt.log(loss=len(tpe.suggest.__name__))", 1),
        ("from hyperopt import fmin, hp", "fmin(abs, space=hp.uniform('x', 0, 1), max_evals=2)['x']", 1),
        ("", "lt.sweep(lambda x: x, {'x': lt.choice([1, 2])}).best.score", 1),
    ],
)
def test_a_cell_is_a_sweep_if_it_reaches_suggest(kernel, before, cell, trials):
    Path("mine.py").write_text(MODULE)
    kernel.run(f"import sys, os\nsys.modules.pop('mine', None)\nsys.path.insert(0, os.getcwd())\n{before}")
    kernel.run(f"%%trial s -n 3\n{cell}")
    assert kernel.value("[t.status for t in s.trials], s._state.revision.single") == (["ok"] * trials, trials == 1)


def test_a_declared_parameter_is_not_given_out_for_another_range(kernel):
    cell = "%%trial -n 1\na = lt.suggest('units', lt.integer(1, 5))\nlt.suggest('units', lt.integer({})) - a"
    assert "has drawn 'units' from lt.integer(1, 5)" in kernel.fails(cell.format("100, 500"))
    kernel.run(cell.format("1, 5"))
    assert kernel.value("lt.last().best.score") == 0


def test_a_misspelt_shrink_shows_when_it_is_needed():
    with pytest.warns(UserWarning, match="'bacth' to shrink. Did you mean 'batch'"), pytest.raises(lt.TrialError):
        lt.sweep(lambda: bytes(lt.suggest("batch", lt.choice([8])) * 2**50), n=1, shrink="bacth")


@pytest.mark.parametrize("search", ["gp", "tpe", "random"])
def test_a_range_that_depends_on_a_draw_runs_each_setting_once(search):
    def train(depth):
        return abs(depth - 3) + abs(lt.suggest("leaves", lt.integer(2, 2**depth)) - 6)

    sweep = lt.sweep(train, {"depth": lt.integer(2, 3)}, n=14, seed=1, workers=1, search=search)
    assert sorted((*trial.params.values(),) for trial in sweep.trials) == [
        (depth, leaves) for depth in (2, 3) for leaves in range(2, 2**depth + 1)
    ]
