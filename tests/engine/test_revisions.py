"""Running a named sweep again."""

import os

import pytest
from hyperopt import hp
from support.faults import strike

import labtrials as lt

SETUP = (
    "import numpy as np\ndata = np.arange(4.0)\nunread = 1\nSIZES = [1, 2, 3]\ndef helper(k):\n    return k + data[0]"
)
CELL = "%%trial s {}\nk = lt.choice(SIZES)\nhelper(k)"


def numbers(kernel):
    return kernel.value("s.revision, [t.params['k'] for t in s.trials]")


def test_it_goes_on_to_n_and_then_only_shows_the_result(kernel):
    kernel.run(SETUP)
    cell = "%%trial s -n {}\nk = lt.uniform(0, 1)\nopen('runs', 'a').write('.')\nk"
    for n, runs in ((2, 2), (5, 5), (5, 5), (3, 5)):
        execution = kernel.run(cell.format(n))
        assert kernel.value("len(s.trials), len(open('runs').read())") == (runs, runs)
    assert "5 trials (5 ok)" in execution.displays[-1]["text/plain"]


def test_comments_layout_and_unread_variables_are_no_change(kernel):
    kernel.run(SETUP)
    kernel.run(CELL.format(""))
    kernel.run(
        "# a comment\n" + SETUP.replace("unread = 1", "unread = 2").replace("    return", "\n    # why\n    return")
    )
    assert kernel.run("%%trial s\n# note\n\nk = lt.choice(SIZES)\n\nhelper( k )  # again").stdout == ""
    assert numbers(kernel) == (1, [1, 2, 3])


def test_changed_and_reordered_choices_keep_the_history_by_value(kernel):
    kernel.run(SETUP)
    kernel.run(CELL.format(""))
    kernel.run("%%trial s\nsizes = [4, 3, 2]\nk = lt.choice(sizes)\nhelper(k)")
    assert numbers(kernel) == (1, [1, 2, 3, 4])
    assert kernel.value("s.best.params, lt.load('s').best.params") == ({"k": 2}, {"k": 2})


@pytest.mark.parametrize(
    ("change", "options", "cell", "named"),
    [
        ("data[3] = 9", "", CELL, "'data'"),
        ("def helper(k):\n    return k - data[0]", "", CELL, "'helper'"),
        ("", "", CELL + " + 1", "the code"),
        ("", "--maximize", CELL, "the direction"),
    ],
)
def test_a_change_starts_a_revision_and_is_named(kernel, change, options, cell, named):
    kernel.run(SETUP)
    kernel.run(CELL.format(""))
    kernel.run(change)
    if change:
        for action in ("s.more(1)", "s.best.rerun()", "s.explore()"):
            assert f"{named} changed since this sweep ran" in kernel.fails(action)
    assert f"revision 2 of s, because {named} changed" in kernel.run(cell.format(options)).stdout
    assert numbers(kernel) == (2, [1, 2, 3])
    assert kernel.value("lt.load('s', revision=1).best.score") == 1


def test_resume_overrides_once_and_for_all(kernel):
    kernel.run(SETUP)
    kernel.run(CELL.format("-n 2 --search grid"))
    kernel.run("data[0] = 10")
    assert "although 'data' changed" in kernel.run(CELL.format("--resume")).stdout
    assert kernel.run(CELL.format("")).stdout == ""
    assert kernel.value("s.revision, [t.score for t in s.trials]") == (1, [1, 2, 13])


def test_an_option_whose_code_changed_is_a_change(kernel):
    cell = "%%trial s\nk = lt.choice([first, {}])\nk()"
    kernel.run("def first(): return 1\ndef second(): return 2\ndef third(): return 3")
    kernel.run(cell.format("second"))
    assert kernel.run(cell.format("third")).stdout == ""
    kernel.run("def first(): return 5")
    assert "because the option first of k changed" in kernel.run(cell.format("third")).stdout


def test_a_trial_ended_by_a_limit_runs_again_once_that_is_raised():
    def train(k):
        return strike("deadlock") if k == 2 and lt.current().number < 2 else k

    for limit, statuses in ((0.3, ["ok", "timeout"]), (0.2, ["ok", "timeout"]), (9, ["ok", "timeout", "ok"])):
        sweep = lt.sweep(train, {"k": lt.choice([1, 2])}, name="s", trial_timeout=limit)
        assert [trial.status for trial in sweep.trials] == statuses


def test_a_sweep_that_was_cut_in_two_draws_what_a_whole_one_does():
    def params(name, *counts):
        sweeps = [
            lt.sweep(lambda x: x * x, {"x": lt.uniform(-1, 1)}, name=name, n=n, seed=1, workers=1) for n in counts
        ]
        return [trial.params for trial in sweeps[-1].trials]

    assert params("whole", 12) == params("cut", 5, 12)


def test_a_forgotten_cell_does_not_spoil_the_sweep(kernel):
    kernel.run(SETUP)
    kernel.run(CELL.format("-n 1 --search grid"))
    kernel.run("del data")
    for code, way_out in ((CELL.format(""), "add resume"), ("s.more(1)", "run the sweep's cell again with resume")):
        assert "ran with 'data', now undefined" in (refusal := kernel.fails(code)) and way_out in refusal
    kernel.run(SETUP)
    kernel.run(CELL.format(""))
    assert numbers(kernel) == (1, [1, 2, 3])


def test_a_sweep_that_only_failed_runs_again_once_the_cause_is_mended(kernel, tmp_path):
    cell = "%%trial s\nk = lt.choice([1, 2])\nk * scale * __import__('os').lstat('input').st_size"
    assert "NameError" in kernel.fails(cell)
    kernel.run("scale = 2")
    failed = kernel.attempt(cell)
    assert "because 'scale' changed" in failed.stdout and "FileNotFoundError" in failed.error
    (tmp_path / "input").write_text("abc")
    assert "because all its trials failed" in kernel.run(cell).stdout
    assert kernel.value("s.best.score") == 6


def test_five_like_exceptions_stop_a_resumed_sweep_too(tmp_path):
    (tmp_path / "input").touch()
    options = {"space": {"k": lt.integer(1, 99)}, "name": "s", "workers": 1}
    lt.sweep(lambda k: os.path.getsize("input"), n=1, **options)
    (tmp_path / "input").unlink()
    with pytest.raises(lt.TrialError, match="failed the same way"):
        lt.sweep(lambda k: os.path.getsize("input"), n=50, **options)
    assert len(lt.load("s").trials) == 6


@pytest.mark.parametrize(
    "code",
    [
        "%%trial s\nfrom outer_helper import build\nk = lt.choice([1])\nbuild(k)",
        "def train(k):\n    import outer_helper\n    return outer_helper.build(k)\n"
        "s = lt.sweep(train, {'k': lt.choice([1])}, name='s')",
    ],
)
def test_modules_that_the_trial_imports_itself_are_part_of_its_code(kernel, tmp_path, code):
    (tmp_path / "outer_helper.py").write_text("from inner_helper import build")
    for comment, factor, expected in (("", 2, (1, 2)), ("# why", 2, (1, 2)), ("", 30, (2, 30))):
        (tmp_path / "inner_helper.py").write_text(f"{comment}\ndef build(k): return {factor} * k")
        kernel.run("import importlib\nimportlib.invalidate_caches()")
        kernel.run(code)
        assert kernel.value("s.revision, s.best.score") == expected


def test_what_a_hyperopt_expression_does_with_its_draws_is_code():
    def run(base, options):
        sweep = lt.sweep(lambda a: a, {"a": base ** hp.choice("a", options)}, name="s")
        return sweep.revision, sweep.best.score

    assert [run(2, [2, 3]), run(2, [3, 2, 1]), run(10, [3, 2, 1])] == [(1, 4), (1, 2), (2, 10)]


def test_undoing_an_edit_goes_back_to_its_revision(capsys):
    def run(data, n=2, **options):
        return lt.sweep(lambda k: k + data, {"k": lt.integer(1, 9)}, name="s", n=n, search="grid", **options)

    first = run(0)
    assert [run(10).revision, run(10, maximize=True).revision, run(0, n=3).revision] == [2, 3, 1]
    assert "Going back to revision 1" in capsys.readouterr().out
    loaded = lt.load("s")
    assert loaded.revision == 1 and [trial.pid for trial in loaded.trials[:2]] == [trial.pid for trial in first.trials]
    assert [run(10).revision, run(20).revision] == [2, 4]
    assert [trial.score for trial in first.more(1).trials] == [1, 2, 3, 4] and lt.load("s").revision == 1


def test_a_change_in_any_data_of_the_users_module_is_a_change(kernel, tmp_path):
    (tmp_path / "my_settings.py").write_text("import types\nconfig = types.SimpleNamespace(rate=1)")
    kernel.run("import importlib\nimportlib.invalidate_caches()\nimport my_settings")
    cell = "%%trial s\nk = lt.choice([1])\nmy_settings.config.rate"
    kernel.run(cell)
    kernel.run("my_settings.config.rate = 2")
    assert "because 'my_settings' changed" in kernel.run(cell).stdout


def test_so_is_a_global_that_takes_a_built_ins_place(kernel):
    kernel.run("%%trial s\nk = lt.choice([1])\nround(k)")
    kernel.run("round = lambda k: 5")
    assert "because 'round' changed" in kernel.run("%%trial s\nk = lt.choice([1])\nround(k)").stdout


@pytest.mark.parametrize("reads", ["len(frame.query('a > @limit'))", "eval('limit')", "globals()['limit']"])
def test_and_one_that_a_function_names_in_a_string(kernel, reads):
    kernel.run(f"import pandas\nframe, limit = pandas.DataFrame({{'a': [1]}}), 0\ndef train(k): return {reads}")
    kernel.run(code := "lt.sweep(train, {'k': lt.choice([1])}, name='s');")
    kernel.run("limit = 1")
    assert "because 'limit' changed" in kernel.run(code).stdout


def test_and_a_hyperopt_option_that_has_anothers_label():
    class Hidden:
        def __init__(self, value):
            self._value = value

    def run(value):
        return lt.sweep(lambda d: d._value, {"d": hp.choice("d", [Hidden(5), Hidden(value)])}, name="s").best.score

    assert [run(2), run(1)] == [2, 1]
