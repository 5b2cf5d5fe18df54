"""Later trials inherit what libraries have had to import in the first."""

import pytest

pytestmark = pytest.mark.slow

TRAIN = """
import os, random, sys, numpy, torch
def train(k):
    {preparation}
    before = len(sys.modules)
    torch.optim.Adam(torch.nn.Linear(2, 1).parameters(), 0.1)
    drawn = random.random() + numpy.random.rand() + float(torch.rand(1))
    return {{"loss": drawn, "imported": len(sys.modules) - before, "threads": torch.get_num_threads()}}
"""


@pytest.mark.parametrize("isolation", ["fork", "clean"])
def test_they_are_paid_once_and_change_no_result(new_kernel, isolation):
    kernel = new_kernel()
    kernel.run(TRAIN.format(preparation="pass"))
    kernel.run(f"s = lt.sweep(train, {{'k': lt.integer(0, 7)}}, workers=2, isolation={isolation!r})")
    assert kernel.value("s.trials[0].value['imported'] > 100 and s.trials[-1].value['imported'] == 0")
    assert kernel.value("set(s.df.status) == {'ok'} and s.df.threads.nunique() == 1")
    assert kernel.value("s.trials[-1].rerun().score == s.trials[-1].score and 'torch._dynamo' not in sys.modules")


def test_nothing_is_imported_ahead_of_code_that_sets_the_environment(new_kernel):
    kernel = new_kernel()
    kernel.run(TRAIN.format(preparation="os.environ['TORCHDYNAMO_DISABLE'] = '1'"))
    assert kernel.value("bool(lt.sweep(train, {'k': lt.integer(0, 2)}, workers=1).df.imported.min() > 100)")


def test_a_stop_during_the_import_cancels_the_trial_that_waits(new_kernel):
    kernel = new_kernel()
    kernel.run(TRAIN.format(preparation="pass"))
    kernel.run("s = lt.sweep(train, {'k': lt.integer(0, 7)}, workers=1, background=True)")
    kernel.run("while len(s.trials) < 2: s.wait(0.01)\ns.stop()")
    assert kernel.value("list(s.df.status)") == ["ok", "cancelled"]
