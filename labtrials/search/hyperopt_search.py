"""hyperopt's TPE and annealing, driven by ask and tell. Our records are the truth, and its `Trials` a view."""

import math
import random
from collections.abc import Iterable, Mapping
from typing import Any

import hyperopt
import numpy
from hyperopt import hp

from labtrials.core.dimensions import Choice, Dimension, Prior, Range
from labtrials.core.space import Axis, Point, Space
from labtrials.search.encoding import Encoding
from labtrials.search.history import History, Observation, Searcher, random_point, single_losses

_HISTORY = 600
_ATTEMPTS, _ATTEMPTS_BY_HYPEROPT = 6, 2
_NEIGHBOURS = 2
_FAILED = ("bad", "over")


def _node(label: str, dimension: Dimension) -> Any:
    if isinstance(dimension, Choice):
        if dimension.weights:
            chances = numpy.divide(dimension.weights, sum(dimension.weights))
            return hp.pchoice(label, [(chance, index) for index, chance in enumerate(chances)])
        return hp.randint(label, dimension.size)  # This is what hp.choice draws, without a node for each option.
    if isinstance(dimension, Prior):
        step = [dimension.q] if dimension.q else []
        return getattr(hp, dimension.kind)(label, dimension.first, dimension.second, *step)
    # We round to steps ourselves: hp.quniform counts them from 0, and halves the chances of both ends.
    assert isinstance(dimension, Range)
    return (hp.loguniform if dimension.log else hp.uniform)(label, *dimension.span)


def _key(dimension: Dimension, drawn: float) -> Any:
    if isinstance(dimension, Choice):
        return dimension.key_at(int(drawn))
    return float(drawn) if isinstance(dimension, Prior) else dimension.from_unit(dimension.to_unit(drawn))


def _document(tid: int, axes: Mapping[str, Axis], point: Point, result: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {name: [] for name in axes}
    for name in axes.keys() & point.keys():
        dimension = axes[name].dimension
        values[name] = [dimension.index_of(point[name]) if isinstance(dimension, Choice) else point[name]]
    indices = {name: [tid] * len(drawn) for name, drawn in values.items()}
    misc = {
        "tid": tid,
        "cmd": ("domain_attachment", "FMinIter_Domain"),
        "workdir": None,
        "idxs": indices,
        "vals": values,
    }
    unset = dict.fromkeys(("spec", "exp_key", "owner", "book_time", "refresh_time"))
    # Failures too are "done", with no loss: TPE counts that as bad, but ignores a trial that has errored.
    return {"state": hyperopt.JOB_STATE_DONE, "tid": tid, "result": result, "misc": misc, "version": 0, **unset}


def as_trials(axes: Mapping[str, Axis], entries: Iterable[tuple[int, Point, float | None]]) -> Any:
    """Returns a `hyperopt.Trials` of numbers, points and losses. A trial with no loss has failed."""
    trials = hyperopt.Trials()
    for tid, point, loss in entries:
        result = {"status": hyperopt.STATUS_FAIL} if loss is None else {"status": hyperopt.STATUS_OK, "loss": loss}
        trials._dynamic_trials.append(_document(tid, axes, point, result))
    trials.refresh()
    return trials


class HyperoptSearcher(Searcher):
    """The axes go in flat. TPE models each on its own, from the trials in which it was active."""

    def __init__(self, space: Space, seed: int, algorithm: str) -> None:
        self._suggest = getattr(hyperopt, algorithm).suggest
        super().__init__(space, seed)

    def move_to(self, space: Space) -> None:
        super().move_to(space)
        self._axes = {name: axis for name, axis in space.axes.items() if axis.dimension.size != 1}
        nodes = {name: _node(name, axis.dimension) for name, axis in self._axes.items()}
        self._domain = hyperopt.Domain(None, nodes) if nodes else None
        self._encoding = Encoding(space)

    def _inside(self, observation: Observation) -> bool:
        point = observation.point
        return all(axis.dimension.contains(point[name]) for name, axis in self._axes.items() if name in point)

    def suggest(self, history: History, rng: random.Random) -> Point | None:
        if not self._axes:
            return None
        known = list(filter(self._inside, history.sample(_HISTORY)))
        losses = single_losses(known, history.objectives, rng)
        trials = as_trials(self._axes, ((tid, trial.point, losses[tid]) for tid, trial in enumerate(known)))
        # On its own, hyperopt often goes back to where trials fail.
        for attempt in range(_ATTEMPTS):
            point = self._draw(trials, rng) if attempt < _ATTEMPTS_BY_HYPEROPT else random_point(self.space, rng)
            if point is None or not self._among_failures(point, known):
                break
        return point

    def _among_failures(self, point: Point, known: list[Observation]) -> bool:
        if not any(trial.outcome in _FAILED for trial in known):
            return False
        finished = [trial for trial in known if trial.outcome != "running"]
        rows = self._encoding.features(self._encoding.draws_of([point, *(trial.point for trial in finished)]))
        nearest = self._encoding.distances(rows[:1], rows[1:])[0].argsort()[:_NEIGHBOURS]
        return len(nearest) == _NEIGHBOURS and all(finished[index].outcome in _FAILED for index in nearest)

    def _draw(self, trials: Any, rng: random.Random) -> Point | None:
        with numpy.errstate(all="ignore"):
            (document,) = self._suggest([len(trials)], self._domain, trials, rng.randrange(2**31 - 1))
        drawn = {name: values[0] for name, values in document["misc"]["vals"].items()}
        if not all(map(math.isfinite, drawn.values())):
            return None
        return self.space.build(
            lambda name, dimension: _key(dimension, drawn[name]) if name in drawn else dimension.key_at(0)
        )
