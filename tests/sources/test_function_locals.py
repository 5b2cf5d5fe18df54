"""`keep` reads a function's local variables after it has returned."""

import functools
import gc
import sys

import pytest

import labtrials as lt


def train(size, scale=1):
    model = [size * scale]
    return model[0]


def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        model = "the wrapper's"
        return function(*arguments, **keywords) if model else None

    return wrapper


class Trainer:
    def __call__(self, size):
        model = [size]
        return model[0]


class DecoratedTrainer(Trainer):
    __call__ = decorated(Trainer.__call__)


OBJECTIVES = {
    "function": train,
    "decorated": decorated(train),
    "partial": functools.partial(train, scale=1),
    "partial of a decorated function": functools.partial(decorated(train), scale=1),
    "decorated partial": decorated(functools.partial(train, scale=1)),
    "method": Trainer().__call__,
    "object": Trainer(),
    "partial of an object": functools.partial(Trainer()),
    "object with a decorated call": DecoratedTrainer(),
}


@pytest.mark.parametrize("kind", OBJECTIVES)
def test_a_local_is_kept_from_any_callable_whenever_garbage_is_collected(kind, monkeypatch):
    """A collection runs callbacks and finalizers, whose frames must not be taken for the objective's."""
    set_hook = sys.setprofile

    def collect_soon_after(hook):
        if hook:
            gc.collect(0)
            gc.callbacks.append(lambda *_: None)
            gc.set_threshold(lt.current().params["size"])
        set_hook(hook)

    monkeypatch.setattr(sys, "setprofile", collect_soon_after)
    sweep = lt.sweep(OBJECTIVES[kind], {"size": lt.integer(1, 10)}, keep="model")
    assert [trial.status for trial in sweep.trials] == ["ok"] * 10
    assert all(trial.load("model") == [trial.params["size"]] for trial in sweep.trials)
