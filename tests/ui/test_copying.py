"""The code that is copied for a trial runs, and repeats it."""

import pytest

SETUP = """
from labtrials.ui.reproduce import code_for
from sklearn.linear_model import Lasso, Ridge
import functools, numpy as np
def fit(batch):
    if batch > 100: raise MemoryError
    model = [batch]
    return batch
"""


@pytest.mark.parametrize(
    ("cell", "score"),
    [
        ("%%trial s --shrink batch\nbatch = lt.choice([256, 512])\nfit(batch)", 64),
        ("%%trial s --shrink batch\nx = lt.choice([1, 2])\nbatch = 256\nx + fit(batch)", 65),
        ("s = lt.sweep(fit, {'batch': lt.choice([256, 512])}, shrink='batch')", 64),
        ("s = lt.sweep(lambda x: 2 * x, {'x': lt.choice([1, 2])})", 2),
        ("s = lt.sweep(lambda f: f(3), {'f': lt.choice([lambda v: v + 1, lambda v: 2 * v])})", 4),
        ("s = lt.sweep(functools.partial(pow, exp=2), {'base': lt.choice([3, 4])})", 9),
        ("s = lt.sweep(lambda a: a.sum(), {'a': lt.choice([np.ones(2), np.ones(3)])})", 2),
        ("%%trial s\nm = lt.choice([Ridge(alpha=lt.choice([1, 2])), Lasso(5)])\nm.alpha", 1),
        ("%%trial s\nm = lt.choice([Ridge(alpha=lt.choice([6, 7])), Lasso(5)])\nm.alpha", 5),
        ("%%trial s --parse 'val loss'\nx = lt.choice([1, 2])\nprint('val loss', x)", 1),
    ],
)
def test_it_gives_the_same_score(kernel, cell, score):
    kernel.run(SETUP)
    kernel.run(cell)
    kernel.run(kernel.value("code_for(s._study, s._state.best)"))
    again = "_ if isinstance(globals().get('_'), lt.Trial) else lt.last().trials[-1]"
    assert kernel.value(f"s.best.score, ({again}).score, ({again}) == s.best") == (score, score, False)


@pytest.mark.parametrize(
    "cell",
    [
        "%%trial s --keep model,x\nx = lt.choice([3, 4])\nmodel = [x]\nx",
        "s = lt.sweep(fit, {'batch': lt.choice([3, 4])}, keep='model')",
    ],
)
def test_it_keeps_what_the_trial_kept(kernel, cell):
    kernel.run(SETUP)
    kernel.run(cell)
    kernel.run(kernel.value("code_for(s._study, s._state.best)"))
    assert kernel.value("lt.last() is s, lt.last().trials[-1].load('model')") == (False, [3])


def test_it_has_the_values_of_controls_that_came_later(kernel):
    kernel.run("%%trial s -n 2\nx = lt.suggest('x', lt.integer(0, 50))\nif x >= 0: y = lt.uniform(0, 99)\nx + y")
    kernel.run("form = s.explore()\nform._controls['x'].key, form._controls['y'].key = 7, 20.0\nform._write_code()")
    kernel.run(kernel.value("form._code.value"))
    assert kernel.value("lt.last().best.score") == 27
