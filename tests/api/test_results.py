"""From a sweep to a final model: results, `confirm`, `rerun`, and control over a sweep."""

import math
import random
import threading

import pytest
from scipy import stats
from support.waiting import is_there, wait_until

import labtrials as lt
from labtrials.api.cli import main
from labtrials.scoring.confirmation import chance_of_a_lead

K = {"k": lt.choice([1, 2, 3])}


def test_a_list_is_not_silently_scored_on_the_training_loss():
    with pytest.warns(UserWarning, match="ends in a list.*logged loss, the training loss.*--minimize test_loss"):
        lt.sweep(lambda k: lt.log(loss=k) or [0.3, 0.9], K)


def lucky(k):
    """The third looks best in the search, and is the worst."""
    return (-9 if k == 3 and not is_there("later") else k) + random.gauss(0, 0.05) * k


def test_confirm_finds_out_luck_and_is_stored(capsys):
    sweep = lt.sweep(lucky, {"k": lt.integer(0, 3)}, name="s", n=3, start_from=[{"k": k} for k in (1, 2, 3)], seed=0)
    open("later", "w").close()
    table = sweep.confirm()
    assert list(table) == ["number", "score", "confirmed", "error"] and list(table.number) == [0, 1, 2]
    assert list(table.confirmed) == pytest.approx([1, 2, 3], abs=0.3) and table.score[2] < -8 and min(table.error) > 0
    assert "ahead of the other leaders (99% sure that it is better)" in capsys.readouterr().out
    assert len(sweep.trials) == 3
    assert sweep.best.number == lt.load("s").best.number == 0 and ", confirmed (trial 0" in repr(lt.load("s"))
    assert lt.load("s").confirm(repeats=2).confirmed[0] != table.confirmed[0]
    assert sweep.more(1).best.number == 0  # Better than its confirmed score, but not than all that the search had.


def test_confirm_says_when_it_cannot_tell(capsys):
    lt.sweep(lambda k: random.Random(k + random.random()).random(), K, seed=0).confirm()
    assert "cannot be told apart from trial" in capsys.readouterr().out
    sweep = lt.sweep(lambda k: k + [1, 2, 6][lt.current().repeat], K, repeats=3)
    assert list(sweep.confirm(top=2).confirmed) == [4, 5] and "tells nothing new" in capsys.readouterr().out


def test_a_leader_that_fails_on_a_fresh_seed_loses():
    sweep = lt.sweep(lambda k: k / (k > 1 or not is_there("later")), K)
    open("later", "w").close()
    with pytest.warns(UserWarning, match="On a fresh seed.*ZeroDivisionError"):
        table = sweep.confirm(repeats=2)
    assert list(table.number) == [1, 2, 0] and math.isnan(table.confirmed[2]) and sweep.best.number == 1


@pytest.mark.quick
@pytest.mark.parametrize("count", [2, 3, 5, 20])
def test_how_surely_agrees_with_a_t_test(count):
    rng = random.Random(count)
    one, other = ([rng.gauss(mean, 1) for _ in range(count)] for mean in (0, 0.7))
    assert chance_of_a_lead(one, other) == pytest.approx(
        stats.ttest_rel(one, other, alternative="greater").pvalue, abs=0.01
    )


NOTEBOOK = "X, X_all = [1, 2], [1, 2, 3, 4]\ndef total(): return sum(X)"
CELL = """%%trial s -n 3 --isolation {}
k = lt.choice([abs, float])
epochs = 2
model = [k.__name__, epochs, total(), lt.suggest("x", lt.uniform(0, 1)), lt.current().params["k"] is k]
epochs * total() + model[3]
"""


@pytest.mark.parametrize("isolation", ["fork", "clean", "none"])
def test_a_final_model_is_stored_with_its_sweep(kernel, isolation):
    kernel.run(NOTEBOOK)
    kernel.run(CELL.format(isolation))
    kernel.run("best = s.best\nfinal = best.rerun({'epochs': -100, 'X': X_all}, keep='model')")
    k, x = kernel.value("best.params['k'].__name__, best.params['x']")
    assert kernel.value("final.load('model'), s.best == best, final == s.trials[3], X") == (
        [k, -100, 10, x, True],
        True,
        True,
        [1, 2],
    )
    assert "Did you mean 'epochs'? rerun can replace: X, epochs, k," in kernel.fails("best.rerun({'epoch': 1})")
    kernel.run(CELL.format(isolation).replace("-n 3", "-n 4"))
    assert kernel.value("len(s.trials), s.trials[3].load('model')[1]") == (5, -100)
    kernel.run("%reset -f\nimport labtrials as lt\ns = lt.load('s')")
    assert "now undefined" in kernel.fails("s.best.rerun({'epochs': 1})")
    kernel.run("def total(): return sum(X)\nagain = s.trials[0].rerun({'X': [7], 'x': 5, 'k': int}, keep='model')")
    assert kernel.value("lt.load('s').trials[5].load('model'), again.number") == (["int", 2, 7, 5, True], 5)


def test_a_function_gets_other_arguments_and_globals_after_a_restart_too(kernel):
    define = f"{NOTEBOOK}\ndef train(k, f, epochs=2):\n    model = (k, f(epochs), total())\n    return k"
    kernel.run(f"{define}\ns = lt.sweep(train, {{'k': lt.choice([1, 2]), 'f': float}}, name='s')")
    assert kernel.value("s.best.rerun({'epochs': 9, 'X': X_all}, keep='model').load('model')") == (1, 9, 10)
    assert "rerun does not take prune" in kernel.fails("s.best.rerun(prune=True)")
    kernel.run("%reset -f\nimport labtrials as lt\ns = lt.load('s')")
    assert "ran train, now undefined" in kernel.fails("s.best.rerun({'f': str})")
    kernel.run(define)
    assert "Only the label of f is stored" in kernel.fails("s.best.rerun({'epochs': 3})")
    assert kernel.value("s.best.rerun({'f': str}, keep='model').load('model'), len(s.trials)") == ((1, "2", 3), 4)
    kernel.run("X = [5]")
    assert "'X' changed" in kernel.fails("s.best.rerun({'f': str})")


def test_patience_ends_a_sweep_and_it_stays_ended(capsys):
    def sweep():
        return lt.sweep(
            lambda x: abs(lt.current().number - 2), {"x": lt.uniform(0, 1)}, patience=3, workers=1, name="s"
        )

    assert len(sweep().trials) == len(sweep().trials) == 6
    assert capsys.readouterr().out.count("after 3 trials without a better score") == 2
    assert len(sweep().more(2).trials) == 8


def test_pruned_ends_a_trial_that_makes_no_sense():
    def train(k):
        try:
            if k == 1:
                raise lt.Pruned
        except Exception:
            return 0
        return k

    assert list(lt.sweep(train, K).df.status) == ["pruned", "ok", "ok"]


@pytest.mark.parametrize("background", [False, True])
def test_the_callback_gets_each_trial_in_order(background):
    seen = []

    def note(trial):
        seen.append((trial.number, trial.status, threading.current_thread() is threading.main_thread()))
        assert trial.number != 1, "a fault"

    def train(k):
        return k if k > 1 else wait_until(lambda: len([e for e in lt.load("s").trials if e.score]) == 2) + 0.0

    with pytest.warns(UserWarning, match="callback failed for trial 1: AssertionError: a fault"):
        sweep = lt.sweep(train, K, name="s", workers=2, callback=note, background=background)
        wait_until(lambda: len(seen) == 3)
        sweep.wait()
    assert seen == [(number, "ok", not background) for number in range(3)]


def test_a_callback_logs_to_mlflow(kernel):
    kernel.run(
        "import mlflow\nmlflow.set_tracking_uri('sqlite:///mlflow.db')\nmlflow.set_experiment('e')\n"
        "def to_mlflow(trial):\n    with mlflow.start_run(run_name=str(trial.number)):\n"
        "        mlflow.log_params(trial.params)\n        mlflow.log_metrics(trial.results)"
    )
    kernel.run("%%trial --callback to_mlflow\nk = lt.choice([1, 2])\nlt.log(loss=k / 2)")
    stored = "sorted((r.data.params['k'], r.data.metrics) for r in mlflow.search_runs(output_format='list'))"
    assert kernel.value(stored) == [("1", {"loss": 0.5}), ("2", {"loss": 1.0})]


def test_a_new_revision_names_the_line(kernel):
    kernel.run("%%trial s\nk = lt.choice([1])\n# old\nscale = 2\nk * scale")
    printed = kernel.run("%%trial s\nk = lt.choice([1, 2])\nscale = 3  # new\nk * scale").stdout
    assert "Line 3 is now `scale = 3`, and was `scale = 2`." in printed and "undo the change, or add resume" in printed


def test_advice_shows_everywhere(capsys):
    sweep = lt.sweep(lambda k, unused: k, K | {"unused": lt.choice([1, 2])}, name="s")
    sentence = "The code never reads unused, so its values changed nothing in 6 trials."
    assert [each[: len(sentence)] for each in sweep.advice] == [sentence] and sweep.advice == lt.load("s").advice
    sweep.to_html("s.html")
    main(["show", "s"])
    with open("s.html") as report:
        assert report.read().count(sentence) == 2 and sentence in capsys.readouterr().out


def test_a_rerun_shows_only_what_it_ran_with(kernel):
    kernel.run(
        "%%trial s -n 1 --start-from \"{{'kind': 'a'}}\"\n"
        "epochs = 2\nepochs = 3\nunused = 0\nconfig = {'rate': lt.uniform(1, 2)}\nf = lt.choice([abs, str])\n"
        "if lt.suggest('kind', lt.choice(['a', 'b'])) == 'a':\n    x = lt.uniform(0, 1)\n"
        "else:\n    x = lt.uniform(10, 11)\n    x += lt.suggest('only_b', lt.integer(1, 9))\n"
        "{'score': x, 'got': [f(epochs), config]}"
    )
    kernel.run("again = s.best.rerun({'epochs': 100, 'config': 7, 'f': 'str'})")
    assert kernel.value("again.value['got'], 'rate' in again.params, again.params['f'] is str") == (
        ["100", 7],
        False,
        True,
    )
    assert "Did you mean 'epochs'" in kernel.fails("s.best.rerun({'kind': 'a', 'epoch': 1})")
    assert "Did you mean 'config'" in kernel.fails("s.best.rerun(keep='confg')")
    assert "'unused' is no parameter" in kernel.fails("s.best.rerun({'unused': 1})")
    assert "x has another range now" in kernel.fails("s.best.rerun({'kind': 'b'})")
    assert "'only_b', ...) has no value" in kernel.fails("s.best.rerun({'kind': 'b', 'x': 10})")
    assert kernel.value("s.best.rerun({'kind': 'b', 'x': 10, 'only_b': 2}).score") == 12
    kernel.run("t = lt.sweep(lambda opt: opt['lr'], {'opt': {'lr': lt.choice([1])}}).best.rerun({'opt': {'lr': 9}})")
    assert kernel.value("t.score, t.params") == (9, {"opt": {"lr": 9}})


def test_a_parameter_that_only_a_condition_reads_is_read():
    space = {"drops": lt.choice([True, False]), "rate": lt.choice([1, 2], when={"drops": True})}
    assert lt.sweep(lambda drops, rate: rate or 9, space).advice == []


def test_a_trial_as_code_has_the_options_that_its_score_depends_on(kernel):
    body = "k = lt.uniform(0, 1)\nfor step in (1, 2, 0):\n    lt.log(**{'top $1': step * k * random.random()})"
    kernel.run("import random\nfrom labtrials.ui.reproduce import code_for")
    kernel.run(f"%%trial s -n 2 --maximize 'top $1' --repeats 2 --score-at best\n{body}")
    kernel.run(kernel.value("code_for(s._study, s.best._record)"))
    assert kernel.value("lt.last().best.scores") == kernel.value("s.best.scores") != [0, 0]
