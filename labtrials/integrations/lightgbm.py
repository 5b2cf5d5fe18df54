"""LightGBM."""

import contextlib
import functools
import math
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from labtrials.core.measurements import Data
from labtrials.integrations import scales
from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.boosting import BoostedFit, Continuation, Dataset, Matrices, Metric, with_a_seed
from labtrials.system.patching import by_name, wrap_function

_SEEDS = ("seed", "random_seed", "random_state")
_LENGTHS = (
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds", "nrounds"),
    *("num_boost_round", "n_estimators", "max_iter"),
)
_STOPPING = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
_SETTINGS = {"huber": "alpha", "quantile": "alpha", "fair": "fair_c", "tweedie": "tweedie_variance_power"}
_BUILT_IN = re.compile(
    r"l1|l2|rmse|r2|mape|huber|quantile|fair|poisson|gamma(_deviance)?|tweedie|auc(_mu)?|average_precision"
    r"|(binary|multi)_(logloss|error(@.*)?)|cross_entropy(_lambda)?|kullback_leibler|(ndcg|map)@.*"
)
_CLASSIFIERS = ("binary", "multiclass", "multiclassova", "cross_entropy")
_NEITHER = ("lambdarank", "rank_xendcg", "custom", "cross_entropy_lambda")


class _Callback:
    order = -math.inf
    """First, since one that stops early raises."""

    def __init__(self, fit: BoostedFit, matrices: Matrices, given: Mapping[str, Any]) -> None:
        self._fit, self._matrices, self._given = fit, matrices, given
        self.model: Any = None
        self.first_round = 0

    def __call__(self, env: Any) -> None:
        results, step = env.evaluation_result_list or [], env.iteration - env.begin_iteration
        if not step:
            self.model, self.first_round = env.model, env.begin_iteration
            self._describe(env, results)
        self._fit.progress(step, env.end_iteration - env.begin_iteration)
        self._fit.log(step, {f"{each[0]}_{each[1]}": float(each[2]) for each in results})
        if self._fit.pruned:
            raise sys.modules["lightgbm"].callback.EarlyStopException(env.iteration, results)

    def _dataset(self, data: Any) -> Dataset:
        shape = (data.num_data(), data.num_feature())
        return Dataset.of(self._matrices, data, data.get_label(), data.get_weight(), shape)

    def _stops_early(self, env: Any) -> bool:
        patiences = [getattr(each, "stopping_rounds", 0) for each in self._given.get("callbacks") or ()]
        return any((each or 0) > 0 for each in (*patiences, *map(env.params.get, _STOPPING)))

    def _describe(self, env: Any, results: list[Any]) -> None:
        booster, metrics = env.model, dict[str, list[Metric]]()
        # It stops by any of them. The first is the user's, where a class adds the objective's own after it.
        monitored = [each[1] for each in results[:1] if self._stops_early(env)]
        own = self._given.get("feval") or []
        of_the_users = ", ".join(filter(None, map(scales.settings_of, own if isinstance(own, list) else [own])))
        for name, metric, _, higher_is_better, *_ in results:
            settings = {key: env.params[key] for key in [_SETTINGS.get(metric, "")] if key in env.params}
            words = scales.settings_in_words(settings) if _BUILT_IN.fullmatch(metric) else of_the_users
            described = Metric(metric, bool(higher_is_better), metric in monitored, words)
            metrics.setdefault(name, []).insert(0, described)
        sets: dict[str, Dataset | Data]
        if hasattr(booster, "boosters"):  # It is cross-validating.
            sets = {name: "training" if name == "train" else "validation" for name in metrics}
            self._fit.describe(self._dataset(self._given["train_set"]), sets, metrics)
            return
        sets = dict.fromkeys(metrics, "training")
        sets |= zip(booster.name_valid_sets, map(self._dataset, booster.valid_sets), strict=True)
        self._fit.trains(booster)
        self._fit.describe(self._dataset(booster.train_set), sets, metrics)


def _are_probabilities(booster: Any) -> bool | None:
    text = booster.model_to_string(num_iteration=1)
    objective = text.partition("\nobjective=")[2].partition("\n")[0].partition(" ")[0]
    return None if not objective or objective in _NEITHER else objective in _CLASSIFIERS


def _rounds_of(value: Any) -> int | None:
    return int(value.current_iteration()) if is_instance(value, "lightgbm", "Booster") else None


def _train(
    reporter: FitReporter, matrices: Matrices, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    given, fit = by_name(original, args, kwargs), BoostedFit(reporter, "lightgbm")
    sets = given.get("valid_sets") or []
    datasets = [given["train_set"], *(sets if isinstance(sets, list | tuple) else [sets])]
    raw = {id(each): getattr(each, "data", None) for each in datasets}  # They let go of these as training begins.
    has_offsets = any(getattr(each, "init_score", None) is not None for each in datasets)
    ours = _Callback(fit, matrices, given)
    params = with_a_seed(given["params"], _SEEDS, reporter.library_seed)
    fit.result.goes_on = fit.result.shares_weights = given.get("init_model") is not None
    continuation = Continuation(reporter, fit, _rounds_of)
    lengths = [params[name] for name in _LENGTHS if (params or {}).get(name) is not None]
    start = continuation.start(matrices.of(given["train_set"]), [*lengths, given.get("num_boost_round", 100)][0])
    if start:
        given["init_model"], given["num_boost_round"] = start
        params = {name: value for name, value in params.items() if name not in _LENGTHS}
    with fit.running():
        result = original(**given | {"params": params, "callbacks": [ours, *(given.get("callbacks") or ())]})
        if ours.model is not None and ours.model.best_iteration > 0:
            fit.went_back_to(ours.model.best_iteration - 1 - ours.first_round)

        def predict(data: Any) -> Any:
            return result.predict(raw[id(data)]) if hasattr(raw.get(id(data)), "shape") else None

        if result is ours.model:
            fit.check_sets(predict, lambda: None if has_offsets else _are_probabilities(result))
    continuation.ended()
    return result


class LightGbm(Integration):
    name = "lightgbm"
    distributions = ("lightgbm",)
    preload = is_heavy = has_default_seed = True
    memory_phrases = ("std::bad_alloc", "bad allocation", "[CUDA] out of memory")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        matrices = Matrices()
        for function in (module.train, module.cv):
            wrap_function(undo, function, functools.partial(_train, reporter, matrices))
        matrices.watch(undo, module.Dataset)

    def reset(self, module: Any) -> None:
        """The last `verbosity` that it was given holds for the process. Any call that takes parameters sets it."""
        module.basic._get_sample_count(1, "verbosity=1")

    def is_used_up(self, value: Any) -> bool | None:
        return getattr(value, "_handle", None) is not None if is_instance(value, "lightgbm", "Dataset") else None

    def content(self, value: Any) -> tuple[Any, ...] | None:
        """What can still be set on a Dataset that has been used, in the form that LightGBM gives it."""
        if not is_instance(value, "lightgbm", "Dataset"):
            return None
        import numpy as np

        fields = (value.label, value.weight, value.group)
        return tuple(None if each is None else np.asarray(each, np.float32).ravel() for each in fields)

    def export(self, value: Any, stem: Path) -> str | None:
        if not is_instance(value, "lightgbm", "Booster"):
            return None
        value.save_model(f"{stem}.txt")
        return f"lightgbm.Booster(model_file={stem.name + '.txt'!r})"
