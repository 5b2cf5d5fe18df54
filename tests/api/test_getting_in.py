"""What people write at first either works, or gets a message that leads to what does."""

import argparse
import inspect
import math
import re

import pytest

import labtrials as lt
from labtrials.api.cli import main
from labtrials.api.magic_line import parse_line
from labtrials.core.options import NAMES, read_options


def test_log_takes_a_dict_and_a_loss_may_recover():
    def train():
        for step, loss in enumerate([2, math.nan, 1]):
            lt.log({"loss": loss, "val/loss": step}, step=10 * step)
        lt.log({"step": 25, "a": 1}, b=2)
        lt.log(30, c=3)

    trial = lt.run(train, minimize="loss")
    assert (trial.status, trial.score, trial.metrics["val/loss"]) == ("ok", 1, [(0, 0), (10, 1), (20, 2)])
    assert [trial.metrics[name] for name in "abc"] == [[(25, 1)], [(25, 2)], [(30, 3)]]


def test_a_namespace_is_a_space(kernel):
    args = argparse.Namespace(lr=lt.choice([1, 2]), epochs=3)
    assert [trial.score for trial in lt.sweep(lambda args: args.lr * args.epochs, args).trials] == [3, 6]
    kernel.run("import argparse\nargs = argparse.Namespace(lr=lt.choice([1, 2]), epochs=3)")
    kernel.run("%%trial s --space args\nargs.lr * args.epochs")
    assert kernel.value("s.best.params, s.best.score") == ({"args.lr": 1}, 3)


@pytest.mark.parametrize(
    "cell",
    [
        "cfg['body']['rate'] = lt.choice([1, 2])\ncfg['head']['rate'] = lt.choice([10, 20])",
        "cfg = {'body': dict(rate=lt.choice([1, 2])), 'head': {'rate': lt.choice([10, 20])}}",
    ],
)
def test_two_sections_have_the_same_key(kernel, cell):
    kernel.run("cfg = {'body': {'rate': 2}, 'head': {'rate': 20}}")
    kernel.run(f"%%trial s --baseline cfg\n{cell}\ncfg['body']['rate'] + cfg['head']['rate']")
    assert kernel.value("s.best.params, s.baseline.score") == ({"cfg.body.rate": 1, "cfg.head.rate": 10}, 22)
    assert kernel.value("s.best.rerun({'cfg.head.rate': 50}).score") == 51


def test_a_choice_is_unpacked(kernel):
    kernel.run("%%trial s\nfwd, inv = lt.choice({'abs': (abs, int), 'float': (float, int)})\ninv(fwd(-2))")
    assert kernel.value("dict(zip(s.df.fwd_inv, s.df.score))") == {"abs": 2, "float": -2}


@pytest.mark.parametrize("cell", ["\u00b5s = 30 * x", "lt.log(\u00b5s=30 * x)"])
def test_a_metric_that_python_respells_is_found(kernel, cell):
    kernel.run(f"%%trial s --minimize \u00b5s\nx = lt.choice([1, 2])\n{cell}")
    assert kernel.value("s.best.score") == 30


def test_the_advice_for_a_list_a_pair_and_a_forgotten_keep_runs():
    def fit(alpha):
        model = [alpha * 2.0]
        return model[0]

    for constant, count in (([1, 2, 5], 1), ((1.0, 3), 2)):
        with pytest.raises(lt.TrialError, match="alpha is a constant") as caught:
            lt.sweep(fit, {"alpha": constant})
        ways = re.findall(r"lt\.\w+\(.*?\)", str(caught.value).splitlines()[-1])
        sweeps = [lt.sweep(fit, {"alpha": eval(way)}, n=2) for way in ways]
        assert len(sweeps) == count
    with pytest.raises(lt.StoreError) as caught:
        (trial := sweeps[0].best).load("model")
    assert eval(re.search(r"trial\.rerun.*load\('model'\)", str(caught.value))[0]) == [trial.score]


def test_other_tuners_words_are_answered(kernel):
    assert "Write lt.choice([1, 2, 3])" in kernel.fails("%%trial\nx = lt.choice(1, 2, 3)")
    assert "Use lt.integer(low, high)" in kernel.fails("%%trial\nx = lt.randint(1, 3)")
    assert "`model = trainer.model`" in kernel.fails("%%trial --keep trainer.model\ntrainer = 1")


@pytest.mark.quick
@pytest.mark.parametrize("literal", ["[{'x': 1, 'k': 'a}] #'}, {'x': 2}]", '{"a": {"b": [1, 2]}}', "[ { 'x' : 1 } ]"])
@pytest.mark.parametrize("option", ["--start-from ", "--start-from=", "start_from="])
def test_data_on_the_line_is_taken_as_it_is(literal, option):
    assert parse_line(f"s {option}{literal} -n 3 # --baseline {{'x'") == {"name": "s", "start_from": literal, "n": "3"}


def test_a_trial_has_its_displays(kernel):
    kernel.run("%%trial s\nfrom IPython.display import HTML\nx = lt.choice([1, 2])\ndisplay(HTML(f'<b>{x}</b>'))\nx")
    assert kernel.run("display(*lt.load('s').trials[1].displays)").displays[0]["text/html"] == "<b>2</b>"


def test_a_long_name_is_listed(capsys):
    lt.run(int, name=(name := "\u0436\u0443\u043a_" * 20))
    assert main(["list"]) == 0
    assert name in capsys.readouterr().out


@pytest.mark.quick
def test_the_signature_has_each_option_with_its_true_default():
    parameters = inspect.signature(lt.sweep).parameters
    assert parameters.keys() == {"fn", "space", *NAMES}
    assert read_options({name: parameters[name].default for name in NAMES}) == read_options({})
    assert "prune" not in inspect.signature(lt.run).parameters
    assert all(f"\n    {name} " in lt.sweep.__doc__ for name in NAMES)


def test_tab_and_help_know_the_options(kernel):
    def completions(text):
        return kernel.client.complete(text, reply=True, timeout=60)["content"]["matches"]

    assert completions("%%trial s --kee") == ["--keep", "--keep-best"]
    assert completions("%%trial s --search r") == ["random"]
    assert "trial_timeout=" in completions("lt.sweep(f, trial_t")
    assert "--detach" in kernel.run("%%trial --help").stdout
