"""A refit is a trial of its sweep, which keeps its model and is never ranked."""

import argparse
import dataclasses

import pytest
from support import agreement
from support.waiting import is_there, wait_until

import labtrials as lt
from labtrials.sources.nested import with_fields

K = {"k": lt.choice([1, 2])}


@pytest.mark.parametrize("name", [None, "s"])
@pytest.mark.usefixtures("large_artifacts")
def test_it_keeps_its_model_and_its_folder_and_has_no_score_in_the_table(name):
    def train(k, rows=1):
        model = [k, rows]
        (lt.current().dir / "checkpoint").write_text(str(model))
        return {"score": k / rows, "path": str(lt.current().dir / "checkpoint")}

    sweep = lt.sweep(train, K, name=name, keep_best=0)
    final = sweep.best.rerun({"rows": 100}, keep="model")
    sweep.best.rerun({"rows": 5}, keep="model")
    assert final.load("model") == [1, 100] and final.value["path"] == str(final.dir / "checkpoint")
    assert (final.dir / "checkpoint").read_text() == "[1, 100]" and agreement.check(sweep) == 0
    row = sweep.df.iloc[2]
    assert (row.purpose, row.note, row.result_score) == ("refit", "refit of trial 0; not ranked", 0.01)
    assert sweep.df.score.min() == 1 and sweep.best.rerun().number == 0 and len(sweep.trials) == 4


def test_it_runs_each_fold_that_it_is_given():
    sweep = lt.sweep(lambda k, folds=(0, 1, 2): folds[lt.current().repeat], K, repeats=3)
    assert sweep.best.rerun({"folds": range(5)}, repeats=5).scores == [0, 1, 2, 3, 4]
    with pytest.raises(lt.TrialError, match=r"in repeat 3.*IndexError"):
        sweep.best.rerun(repeats=4, workers=1)


def test_it_raises_unless_a_failure_is_run_again_to_be_looked_at():
    sweep = lt.sweep(lambda k, rows=1: 1 / (k - 2) / rows, K)
    with pytest.raises(lt.TrialError, match="ZeroDivisionError"):
        sweep.best.rerun({"rows": 0})
    assert sweep.trials[-1].status == "failed" and sweep.wait()
    assert sweep.trials[1].rerun().status == sweep.trials[1].rerun(profile=True).status == "failed"


def test_it_runs_beside_a_search_in_the_background():
    def train(k, wait=True):
        return k + (wait and k == 2 and not wait_until(lambda: is_there("go")))

    sweep = lt.sweep(train, K, workers=1, background=True, name="s")
    final = wait_until(lambda: sweep.best).rerun({"wait": False, "k": 7})
    assert sweep.running and final.score == 7
    open("go", "w").close()
    assert sweep.wait() and agreement.check(sweep) == 0 and sorted(sweep.df.purpose) == ["refit", "search", "search"]


def test_a_table_with_a_refit_teaches_only_its_search(capsys):
    sweep = lt.sweep(lambda k, rows=1: k / rows, K)
    sweep.best.rerun({"rows": 9})
    lt.sweep(lambda k: k, {"k": lt.integer(1, 99)}, n=1, learn_from=sweep.df)
    assert "Learning from a table (2 trials)" in capsys.readouterr().out


CONFIGS = """
import dataclasses
@dataclasses.dataclass(frozen=True)
class Config:
    epochs: int = 2
    rate: float = 0
class CFG:
    epochs = 2
shared, frozen = {"fit": {"epochs": 2}}, Config()
def helper(): return shared["fit"]["epochs"]
"""


@pytest.mark.parametrize("isolation", ["fork", "clean"])
def test_it_replaces_keys_and_fields_of_a_cell(kernel, isolation):
    kernel.run(CONFIGS)
    kernel.run(
        f"%%trial s -n 1 --isolation {isolation}\ncfg = Config(rate=lt.uniform(0, 1))\nparams = dict(depth=1)\n"
        "for _ in 'a':\n    params['epochs'] = 2\n    seen = params['epochs']\nCFG.epochs = 3\n"
        "{'score': cfg.rate, 'got': [cfg.epochs, seen, helper(), frozen.epochs, CFG.epochs]}"
    )
    names = ["cfg.epochs", "params.epochs", "shared.fit.epochs", "frozen.epochs", "CFG.epochs"]
    kernel.run(f"final = lt.load('s').best.rerun({dict(zip(names, range(30, 35), strict=True))})")
    assert kernel.value("final.value['got'], final.score == s.best.score") == ([30, 31, 32, 33, 34], True)
    assert kernel.value("final.params['cfg.epochs'], helper(), CFG.epochs") == (30, 2, 2)
    for name in ("cfg.epoch", "frozen.epoch"):
        assert "has no key or field 'epoch'. Did you mean 'epochs'?" in kernel.fails(f"s.best.rerun({{{name!r}: 3}})")


@dataclasses.dataclass
class Config:
    rate: object = 0
    epochs: int = 2


def test_it_replaces_keys_and_fields_of_a_functions_arguments():
    def train(cfg, fit={"epochs": 2}):  # noqa: B006
        return {"score": cfg.rate, "got": [cfg.epochs, fit["epochs"]]}

    best = lt.sweep(train, {"cfg": Config(lt.choice([1]))}).best
    assert best.rerun({"cfg.epochs": 30, "fit.epochs": 5, "cfg.rate": 4}).value == {"score": 4, "got": [30, 5]}
    assert lt.sweep(lambda cfg: cfg.epochs, Config(lt.choice([1]))).best.rerun({"cfg.epochs": 9}).score == 9


@pytest.mark.quick
def test_a_replaced_field_leaves_its_holder_as_it_was():
    holder = argparse.Namespace(layers=[{"units": 1}, {"units": 2}], options={"a.b": 1})
    changed = with_fields("args", holder, {"args.layers.1.units": 9, "args.options.a.b": 5, "other.x": 0})
    assert vars(changed) == {"layers": [{"units": 1}, {"units": 9}], "options": {"a.b": 5}}
    assert holder.layers[1] == {"units": 2} and holder.options == {"a.b": 1}


def picked(pick, size):
    return {"loss": size, "got": pick.__name__}


def test_a_label_never_reaches_the_function_as_text():
    space = {"pick": lt.choice({"lowest": min, "highest": max}), "size": lt.choice({"small": 1, "large": 9})}
    sweep = lt.sweep(picked, space, name="s")
    assert sweep.best.rerun({"pick": "highest"}).value["got"] == "max"
    with pytest.raises(lt.SetupError, match=r"no option 'higest'.*highest"):
        sweep.best.rerun({"pick": "higest"})
    with pytest.raises(lt.SetupError, match="Only the label of pick is stored"):
        lt.load("s").best.rerun({"pick": "highest"})
    assert lt.load("s").best.rerun({"pick": max, "size": "large"}).value == {"loss": 9, "got": "max"}
