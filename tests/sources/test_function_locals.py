"""`keep` reads a function's local variables after it has returned."""

import asyncio
import contextlib
import cProfile
import functools
import gc
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor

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


def twice(function):
    @functools.wraps(function)
    def wrapper(size):
        return min(function(size), function(size + 1))

    return wrapper


def retried(function):
    @functools.wraps(function)
    def wrapper(size):
        try:
            return function(0)
        except ZeroDivisionError:
            return function(size)

    return wrapper


def retried_async(function):
    @functools.wraps(function)
    async def wrapper(size):
        assert inspect.iscoroutinefunction(function)
        try:
            return await function(0)
        except ZeroDivisionError:
            return await function(size)

    return wrapper


def in_a_thread(function):
    @functools.wraps(function)
    def wrapper(size):
        with ThreadPoolExecutor() as pool:
            return pool.submit(function, size).result()

    return wrapper


class Retried:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, size):
        return retried(self.__wrapped__)(size)


def fragile(size):
    model = [size]
    with contextlib.nullcontext():
        return 1 / model[0]


async def fragile_async(size):
    model = [size]
    await asyncio.sleep(0)
    return 1 / model[0]


def reading_an_outer_model():
    model = ["untrained"]
    return lambda size: train(size * len(model))


def assigning_an_outer_model():
    model = ["untrained"]

    def objective(size):
        nonlocal model
        model = [size]
        return size

    return objective


SCORED = {
    "retried": retried(fragile),
    "retried under another decorator": decorated(retried(decorated(fragile))),
    "retried partial": retried(functools.partial(fragile)),
    "retried async": retried_async(fragile_async),
    "in a thread": in_a_thread(fragile),
    "nonlocal": assigning_an_outer_model(),
}
UNKNOWN = {
    "best of two": (twice(train), "not that of one call of train"),
    "retried by an object": (Retried(fragile), "not that of one call of fragile"),
    "an enclosing function's": (reading_an_outer_model(), "no such variable among the locals of .*lambda"),
    "a helper's": (lambda size: train(size), "no such variable among the locals of <lambda> itself"),
}


@pytest.mark.parametrize("kind", SCORED)
def test_the_kept_model_is_the_one_that_was_scored(kind):
    assert lt.run(SCORED[kind], {"size": 2}, keep="model").load("model") == [2]


@pytest.mark.parametrize("kind", UNKNOWN)
def test_a_model_that_need_not_be_the_scored_one_is_not_kept(kind):
    objective, reason = UNKNOWN[kind]
    with pytest.warns(lt.LabtrialsWarning, match=f"'model' was not kept: .*{reason}.* Call lt.save"):
        trial = lt.run(objective, {"size": 2}, keep="model")
    with pytest.raises(lt.LabtrialsError):
        trial.load("model")


def test_a_run_in_the_notebook_leaves_no_hook_and_the_decorator_as_it_was():
    objective = retried(fragile)
    assert lt.run(objective, {"size": 2}, keep="model", isolation="none").load("model") == [2]
    assert sys.getprofile() is None and objective.__closure__[0].cell_contents is fragile


def test_a_local_is_kept_while_the_notebook_is_being_profiled():
    with cProfile.Profile():
        trial = lt.run(train, {"size": 2}, keep="model")
    assert trial.load("model") == [2]
