"""What loads is what was scored."""

import shutil
import threading
from pathlib import Path

import pytest
from support.waiting import wait_until

import labtrials as lt
from labtrials.transfer import artifacts

CLASSES = """
import abc, collections, dataclasses, enum, io, joblib, pickle, torch
GAIN, rng = 2, __import__("random").Random(0)
class Kind(enum.Enum):
    small = 1
Pair = collections.namedtuple("Pair", "a b")
@dataclasses.dataclass(frozen=True, slots=True)
class Config:
    width: int = 3
class Base(abc.ABC):
    @abc.abstractmethod
    def predict(self): ...
def scaled(value): return GAIN * value
class Plain(Base):
    def __init__(self, width):
        super().__init__()
        self.parts, self.width, self.how = [Kind.small, Pair(1, 2), Config()], width, scaled
    def predict(self): return self.how(self.width)
    def total(self, x): return x.sum(axis=1) + rng.random()
    def mean(self, x): return x.mean(axis=1)
class Net(torch.nn.Module):
    def __init__(self): super().__init__(); self.layer = torch.nn.Linear(1, 1)
    def forward(self, x): return self.layer(x) * GAIN
"""


@pytest.mark.parametrize("how", ["fork", "clean"])
def test_an_instance_of_a_notebooks_class_is_one(kernel, how):
    kernel.run(CLASSES)
    kernel.run(f"%%trial s --seed 0 --keep model,net --isolation {how}\nmodel, net = Plain(4), Net()\nmodel.predict()")
    kernel.run(CLASSES)  # As after a restart.
    kernel.run("model, net = s.best.load('model'), s.best.load('net')")
    assert kernel.value(
        "type(model) is Plain, type(net) is Net, model.parts == [Kind.small, Pair(1, 2), Config()]"
    ) == (
        True,
        True,
        True,
    )
    kernel.run("torch.save(net, io.BytesIO())\njoblib.dump(model, io.BytesIO())")


@pytest.mark.parametrize("edit", ["GAIN = 5", "Plain.predict = lambda self: 0", "del Plain"])
def test_after_an_edit_it_keeps_the_code_and_globals_that_it_was_scored_with(kernel, edit):
    kernel.run(CLASSES)
    kernel.run("%%trial s --keep model\nmodel = Plain(4)\nmodel.predict()")
    kernel.run(edit)
    assert kernel.value("s.best.load('model').predict(), isinstance(s.best.load('model'), Base)") == (8, True)


def test_so_it_does_where_its_class_reads_a_parameter(kernel):
    kernel.run(CLASSES)
    kernel.run("%%trial s --keep model\nGAIN = lt.choice([7])\nmodel = Plain(4)\nmodel.predict()")
    assert kernel.value("s.best.load('model').predict(), Plain(4).predict()") == (28, 8)


@pytest.mark.filterwarnings("ignore:.*not (saved|kept)")
@pytest.mark.parametrize("fault", ["cannot be pickled", "is not there"])
@pytest.mark.usefixtures("large_artifacts")
def test_a_trial_whose_save_failed_evicts_nothing(fault):
    def train(k):
        lt.save("note", k)
        if k > 1 or fault == "cannot be pickled":
            model = k if k > 1 else threading.Lock()  # noqa: F841
        return k

    sweep = lt.sweep(train, {"k": lt.choice([5, 1, 6])}, workers=1, keep="model", keep_best=1)
    assert (sweep.trials[0].load("model"), sweep.best.load("note")) == (5, 1)
    with pytest.raises(lt.StoreError, match="keep_best"):
        sweep.trials[2].load("model")


def test_an_earlier_save_is_not_taken_for_one_that_failed():
    with pytest.warns(UserWarning, match="was not saved"):
        trial = lt.run(lambda: (lt.save("model", "first epoch"), lt.save("model", threading.Lock()), 1)[2])
    with pytest.raises(lt.StoreError, match="cannot pickle"):
        trial.load("model")


@pytest.mark.parametrize("options", [{}, {"keep_best": 0}, {"keep": "k", "keep_best": 1}])
@pytest.mark.usefixtures("large_artifacts")
def test_opening_a_sweep_with_other_options_deletes_nothing(options):
    def train(k):
        model = -k
        return model

    space = {"k": lt.integer(1, 9)}
    lt.sweep(train, space, name="s", n=4, search="grid", keep="model", keep_best=4)
    sweep = lt.sweep(train, space, name="s", **options)
    assert [trial.load("model") for trial in sweep.trials[:4]] == [-1, -2, -3, -4] and len(sweep.trials) == 9


def test_files_of_a_trial_that_was_never_stored_are_not_a_new_ones():
    lt.run(int, name="s")
    for kind in ("artifacts", "files"):
        artifacts.write(Path(f".labtrials/s/revision-1/{kind}/1"), "model", "of a dead kernel")
    trial = lt.run(lambda: len(list(lt.current().dir.iterdir())), name="s")
    with pytest.raises(lt.StoreError, match="has no artifact"):
        trial.load("model")
    assert trial.score == 0 and len(list(Path(".labtrials").rglob("1-unstored-*/model.pkl"))) == 2


@pytest.mark.usefixtures("large_artifacts")
def test_artifacts_that_were_deleted_displace_none():
    def train(k):
        if k == 2:
            wait_until(lambda: lt.load("s").best)
            shutil.rmtree(".labtrials/s/revision-1/artifacts")
        lt.save("model", k)
        return k

    assert lt.sweep(train, {"k": lt.integer(1, 3)}, name="s", workers=1, keep_best=1).trials[1].load("model") == 2
