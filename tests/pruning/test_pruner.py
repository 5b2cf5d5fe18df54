"""What is pruned, and what the search hears of it."""

import math

import pytest

import labtrials as lt
from labtrials.pruning.pruner import Pruner
from labtrials.search.observing import Observer


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_a_pruned_trial_keeps_its_curve_and_is_never_the_best(direction):
    sign = 1 if direction == "minimize" else -1

    def train(level):
        for step in range(30):
            try:
                lt.log(metric=sign * (level + 1 / (1 + step)))
            except Exception:
                return -99

    sweep = lt.sweep(train, {"level": lt.choice([3, 2, 4, 9, 1])}, prune=True, workers=1, **{direction: "metric"})
    pruned, last = sweep.trials[3:]
    assert (pruned.status, last.status, sweep.best) == ("pruned", "ok", last)
    assert 0 < len(pruned.metrics["metric"]) < 15 and pruned.score == pruned.metrics["metric"][-1][1]


def test_a_slow_starter_that_is_on_pace_to_win_is_not_pruned():
    def train(start_and_rate):
        start, rate = start_and_rate
        for step in range(1, 41):
            lt.log(loss=start - rate * math.log(step))

    options = [(2, 0.1), (2.1, 0.1), (2.2, 0.1), (9, 1), (9, 2.5)]
    sweep = lt.sweep(train, {"start_and_rate": lt.choice(options)}, prune=True, workers=1)
    assert [trial.status for trial in sweep.trials[3:]] == ["pruned", "ok"] and sweep.best.number == 4


def test_pruning_does_not_guess_the_direction_of_another_metric():
    def train(quality):
        for step in range(20):
            lt.log(accuracy=quality * step)
        return -quality

    with pytest.warns(UserWarning, match="nothing to go by"):
        sweep = lt.sweep(train, {"quality": lt.integer(1, 6)}, prune=True, workers=1)
    assert {trial.status for trial in sweep.trials} == {"ok"}


def test_the_search_hears_where_a_pruned_trial_would_have_ended():
    def train(level):
        for step in range(20):
            lt.log(loss=level + 19 - step)

    sweep = lt.sweep(train, {"level": lt.choice([3, 2, 1, 4])}, prune=True, workers=1)
    heard = Observer(sweep._state, Pruner(sweep._state)).history.observations[-1]
    assert (heard.outcome, heard.loss, sweep.trials[-1].score) == ("pruned", 4, 19)
