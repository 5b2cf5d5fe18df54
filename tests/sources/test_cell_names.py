"""Which of a cell's names are its own, and which the notebook's."""

import pytest


def test_an_inherited_number_is_never_the_score(kernel):
    kernel.run("accuracy = 0.99")
    kernel.run(
        "%%trial s --maximize accuracy --workers 1\nk = lt.choice([1, 0])\nfor _ in range(k):\n    accuracy = 0.5"
    )
    assert kernel.value("[(t.status, t.score) for t in s.trials]") == [("ok", 0.5), ("failed", None)]


def test_the_notebooks_stale_variable_is_not_kept_as_the_trials(kernel):
    kernel.run("model = 'stale'\ntuned = []")
    warned = kernel.run("%%trial s --keep model,tuned\ntuned.append(1)\n0").stderr
    assert "'model' was not kept" in warned and "'model' was not kept" in kernel.fails("s.best.load('model')")
    assert kernel.value("s.best.load('tuned')") == [1]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("k = 3\nx = lt.choice(sizes())", [3, 6]),
        ("import heapq\noptions = [1]\nheapq.heappush(options, 9)\nx = lt.choice(options)", [1, 9]),
        ("from labtrials import *\nx = choice([1, 2])", [1, 2]),
        ("from math import *\nx = lt.choice([floor(pi), ceil(pi)])", [3, 4]),
    ],
)
def test_a_dimension_sees_what_an_ordinary_cell_would(kernel, lines, expected):
    kernel.run("k = 100\ndef sizes(): return [k, 2 * k]")
    kernel.run(f"%%trial\n{lines}\nx")
    assert kernel.value("[t.score for t in lt.last().trials], k") == (expected, 100)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("x = lt.uniform(0, 1)\nx = 5", "Line 3 overwrites x, which line 2 draws"),
        ("from hyperopt import hp\nx = lt.choice([hp.uniform('a', 0, 1), 0])", "cannot stand inside an option"),
        ("from hyperopt import hp\nx = hp.choice('a', [lt.uniform(0, 1), 0])", "cannot hold"),
    ],
)
def test_a_dimension_that_would_not_be_drawn_is_refused(kernel, lines, words):
    assert words in kernel.fails(f"%%trial\n{lines}\n0")


@pytest.mark.parametrize(("last", "shown"), [("3  # note;", True), ("3;  # note", False), ("3\n# done;", True)])
def test_only_a_real_semicolon_hides_the_last_value(kernel, last, shown):
    assert ({"text/plain": "3"} in kernel.run(f"%%trial\n{last}").displays) == shown


MAY_ASSIGN = [
    "for each in []:\n    rate = each",
    "for each in range(3):\n    if each < 9: continue\n    rate = each",
    "while False:\n    rate = 1",
    "import contextlib\nwith contextlib.suppress(KeyError):\n    rate = {}[1]",
    "False and (rate := 1)",
    "(rate := 1) if False else 0",
]


@pytest.mark.parametrize("lines", MAY_ASSIGN)
def test_a_name_that_the_cell_only_may_assign_is_read_and_compared(kernel, lines):
    for how, rate, revision in (("fork", 0.5, 1), ("clean", 0.25, 2)):
        kernel.run(f"rate = {rate}")
        kernel.run(f"%%trial s --isolation {how}\nk = lt.choice([1])\n{lines}\nrate")
        assert kernel.value("s.best.score, s.revision") == (rate, revision)


def test_a_stale_variable_that_a_loop_replaces_is_no_obstacle(kernel):
    cell = "%%trial s --isolation clean\nk = lt.choice([2])\nfor fold in range(k):\n    model = fold\nmodel"
    kernel.run("import threading\nmodel = threading.Lock()")
    kernel.run(cell)
    kernel.run("del model")
    kernel.run(cell)
    assert kernel.value("s.best.score, s.revision") == (1, 1)
