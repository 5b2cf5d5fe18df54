"""CatBoost. Its curves are read from its own log, since any callback makes it copy the whole history each round."""

import contextlib
import functools
import json
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from labtrials.integrations import scales
from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.boosting import BoostedFit, Continuation, Dataset, Matrices, Metric, with_a_seed
from labtrials.system.patching import by_name, wrap_function, wrap_method

_LOG = "catboost_training.json"
_ENTRY = re.compile(rb'^(?:"meta":)?(\{".*\}),?\r?$(?=\n)', re.MULTILINE)
_READ_INTERVAL = 0.1
_USUAL_ITERATIONS = 1000
_DIRECTIONS = {"Min": False, "Max": True}
_SEEDS = ("random_seed", "random_state")
_CLASS_WEIGHTS = ("class_weights", "scale_pos_weight", "auto_class_weights")
_STOPPING = ("od_wait", "od_pval", "early_stopping_rounds")
_CLASSIFIERS = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll", "Focal")
_REGRESSORS = ("RMSE", "MAE", "MAPE", "Quantile", "Expectile", "Huber", "Lq", "LogCosh", "MultiRMSE")
_ON_A_LOG_SCALE = ("Poisson", "Tweedie")

_Metrics = Mapping[str, Mapping[str, bool | None]]
"""For each set, its metrics and whether they are maximised. The `eval_metric` comes first."""


class _LogReader:
    """The log is JSON with a line for its `meta` and one for each round. It is also a callback, to prune from."""

    def __init__(self, fit: BoostedFit, path: str, theirs: Any, describe: Callable[[_Metrics], None]) -> None:
        self._fit, self._path, self._theirs, self._describe = fit, path, theirs, describe
        self._position, self._total = 0, 0
        self._columns: dict[str, list[str]] = {}
        self.rounds = 0
        self.raised: BaseException | None = None
        """It would come out of CatBoost as another exception, so it waits here."""

    def after_iteration(self, info: Any) -> bool:
        return (
            self.read() and (self._theirs is None or bool(self._theirs.after_iteration(info))) and not self._fit.pruned
        )

    @contextlib.contextmanager
    def in_a_thread(self) -> Iterator[None]:
        def follow() -> None:
            while not ended.wait(_READ_INTERVAL) and self.read():
                pass

        ended, thread = threading.Event(), threading.Thread(target=follow, name="labtrials-catboost", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def read(self) -> bool:
        try:
            with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
                file.seek(start := self._position)
                for entry in _ENTRY.finditer(file.read()):
                    self._position = start + entry.end()
                    fields = json.loads(entry[1])
                    self._log(fields) if self._columns else self._begin(fields)
        except BaseException as error:
            self.raised = error
        return not self.raised

    def _begin(self, meta: dict[str, Any]) -> None:
        tests, self._total = meta["test_sets"], meta["iteration_count"]
        names = {key: "validation" + f"_{index}" * (len(tests) > 1) for index, key in enumerate(tests)}
        described = {}
        for key, name in {"learn": "learn", **names}.items():  # As in its `evals_result_`.
            metrics = meta["test_metrics" if key in names else "learn_metrics"]
            described[name] = {each["name"]: _DIRECTIONS.get(each["best_value"]) for each in metrics}
            self._columns[key] = [f"{name}_{metric}" for metric in described[name]]
        self._describe(described)

    def _log(self, row: dict[str, Any]) -> None:
        whole = (key for key, names in self._columns.items() if len(row.get(key, ())) == len(names))
        values = {
            name: float(value)
            for key in whole
            for name, value in zip(self._columns[key], row.get(key, ()), strict=True)
        }
        self.rounds = row["iteration"] + 1
        self._fit.progress(row["iteration"], self._total)
        self._fit.log(row["iteration"], values)


def _with_own_folder(reporter: FitReporter, params: Mapping[str, Any]) -> dict[str, Any]:
    if params.get("allow_writing_files") is False:
        return dict(params)
    folder = reporter.folders.own(str(params.get("train_dir", "catboost_info")), quietly="train_dir" not in params)
    return {**params, "train_dir": folder}


def _forget(model: Any, names: list[str], params: Mapping[str, Any]) -> None:
    """What we set of these, since a model that is loaded from a file takes them for its own parameters."""
    stored = json.loads((metadata := model.get_metadata())["params"])
    flat = {name: value for name, value in stored["flat_params"].items() if name not in names}
    stored["flat_params"] = flat | {name: params[name] for name in names if name in params}
    metadata["params"] = json.dumps(stored, default=str)


def _dataset(matrices: Matrices, pool: Any) -> Dataset:
    import numpy as np

    labels = pool.get_label()
    labels = np.zeros(pool.num_row()) if labels is None else np.asarray(labels)
    if labels.dtype.kind not in "biuf":  # Classes can be texts, and then go by their order, as in the model.
        try:
            labels = labels.astype(float)
        except ValueError:
            labels = np.unique(labels, return_inverse=True)[1]
    return Dataset.of(matrices, pool, labels, np.asarray(pool.get_weight()), pool.shape)


def _describe(fit: BoostedFit, pools: list[Dataset], params: Mapping[str, Any], found: _Metrics) -> None:
    """`pools` has the training set, and then the evaluation sets."""
    weights = scales.settings_in_words({name: params[name] for name in _CLASS_WEIGHTS if name in params})
    picks_a_round = params.get("use_best_model", True) or any(params.get(name) for name in _STOPPING)
    metrics: dict[str, list[Metric]] = {}
    for dataset, directions in found.items():
        metrics[dataset] = []
        for index, (name, maximize) in enumerate(directions.items()):
            is_weighted = "use_weights=false" not in name and not name.startswith("AUC")
            settings = ", ".join(filter(None, (name.partition(":")[2], weights if is_weighted else "")))
            is_monitored = picks_a_round and not index and dataset == [*found][-1]
            metrics[dataset].append(Metric(name, maximize, is_monitored, settings, is_weighted))
    fit.describe(pools[0], dict(zip(found, pools, strict=False)), metrics)


def _kind_of(model: Any) -> str:
    return str(model.get_all_params().get("loss_function", "")).partition(":")[0]


def _predictions(model: Any, pool: Any) -> Any:
    kind = _kind_of(model)
    form = "Probability" if kind in _CLASSIFIERS else "Exponent" if kind in _ON_A_LOG_SCALE else "RawFormulaVal"
    return None if pool.is_quantized() else sys.modules["catboost"].CatBoost.predict(model, pool, form)


def _are_probabilities(model: Any) -> bool | None:
    kind = _kind_of(model)
    return True if kind in _CLASSIFIERS else False if kind in (*_REGRESSORS, *_ON_A_LOG_SCALE) else None


def _note_the_kept_round(fit: BoostedFit, model: Any, tests: Sequence[Any], kept: int, rounds: int) -> None:
    """Its log leaves rounds out under `metric_period`, and shrinking changes the earlier trees."""
    fit.went_back_to(kept)
    shrinks = kept + 1 < rounds and model.get_all_params().get("model_shrink_rate")
    validations = [(name, each) for name, each in model.get_evals_result().items() if name != "learn"]
    for (dataset, curves), pool in zip(validations, tests, strict=False):
        for metric, curve in curves.items():
            name = f"{dataset}_{metric}"
            if fit.is_logged_at(name, kept) and not shrinks:
                continue
            if len(curve) >= max(rounds, kept + 1) and not shrinks:
                fit.was_measured({name: curve[kept]})
                continue
            try:
                (values,) = model.eval_metrics(pool, [metric], eval_period=model.tree_count_).values()
                fit.was_measured({name: values[-1]})
            except sys.modules["catboost"].CatBoostError as error:
                fit.doubts(name, f"it was not computed for the round that was kept ({error!s:.200})")


def _rounds_of(value: Any) -> int | None:
    return value.tree_count_ if is_instance(value, "catboost", "CatBoost") else None


def _train(
    reporter: FitReporter,
    matrices: Matrices,
    original: Any,
    model: Any,
    pool: Any,
    tests: Any,
    params: Any,
    clear: Any,
    earlier: Any,
) -> None:
    fit, theirs = BoostedFit(reporter, "catboost"), params
    fit.result.goes_on = fit.result.shares_weights = bool(earlier or params.get("save_snapshot"))
    pools = [_dataset(matrices, each) for each in (pool, *tests)]
    fit.trains(model)
    continuation = Continuation(reporter, fit, _rounds_of)
    start = continuation.start(pools[0].rows, params.get("iterations", _USUAL_ITERATIONS))
    if start:  # Left to itself, it would choose another learning rate for another length.
        earlier, rounds = start
        params = {"learning_rate": earlier.learning_rate_, **params, "iterations": rounds}
    before = earlier.tree_count_ if earlier else 0
    with fit.running():
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as reading:
            writes, log = params.get("allow_writing_files") is not False, os.path.join(folder, _LOG)
            ours = _with_own_folder(reporter, params) if writes else params | {"train_dir": folder}
            ours = with_a_seed(ours, _SEEDS, reporter.library_seed) | {"json_log": log, "allow_writing_files": True}
            if params.get("save_snapshot"):  # It resumes from any snapshot of that name.
                snapshot = os.path.join(
                    params.get("train_dir", "catboost_info"), params.get("snapshot_file", "experiment.cbsnapshot")
                )
                own = reporter.folders.private(snapshot)
                ours |= {} if own == snapshot else {"snapshot_file": os.path.abspath(own)}
            reader = _LogReader(fit, log, params.get("callbacks"), functools.partial(_describe, fit, pools, params))
            if params.get("task_type") != "GPU" and (reporter.may_prune or "callbacks" in params):  # A GPU takes none.
                ours["callbacks"] = reader
            else:
                reading.enter_context(reader.in_a_thread())
            original(model, pool, tests, ours, clear, earlier)
            reading.close()
            if reader.raised or not reader.read():
                raise reader.raised  # type: ignore[misc]
            if writes and os.path.exists(log):
                shutil.move(log, os.path.join(ours["train_dir"], params.get("json_log", _LOG)))
        _forget(model, ["train_dir", "snapshot_file", "json_log", "allow_writing_files", "iterations"], theirs)
        _note_the_kept_round(fit, model, tests, model.tree_count_ - before - 1, reader.rounds)
        fit.check_sets(functools.partial(_predictions, model), functools.partial(_are_probabilities, model))
    continuation.ended()


def _note_cv(reporter: FitReporter, pool: Any, table: Any, params: Mapping[str, Any], stops_early: bool) -> None:
    """Its curves come only at its end, in columns such as `test-RMSE-mean`."""
    columns = {name: column for name, column in table.items() if name.endswith("-mean")}
    weights = scales.settings_in_words({name: params[name] for name in _CLASS_WEIGHTS if name in params})
    metrics: dict[str, list[Metric]] = {"train": [], "test": []}
    for dataset, _, name in (each.removesuffix("-mean").partition("-") for each in columns):
        maximize = bool(sys.modules["catboost.core"].is_maximizable_metric(name))
        metrics[dataset].append(Metric(name, maximize, stops_early and not metrics[dataset], weights))
    curves = {name.removesuffix("-mean").replace("-", "_", 1): list(column) for name, column in columns.items()}
    fit = BoostedFit(reporter, "catboost")
    with fit.running():
        fit.describe(
            _dataset(Matrices(), pool) if hasattr(pool, "get_label") else None,
            {"train": "training", "test": "validation"},
            metrics,
        )
        for row, step in enumerate(table["iterations"]):
            fit.log(int(step), {name: float(curve[row]) for name, curve in curves.items()})
        for metric in metrics["test"][:1] if stops_early else ():
            curve = curves[f"test_{metric.name}"]
            fit.went_back_to(int(list(table["iterations"])[curve.index((max if metric.maximize else min)(curve))]))
        fit.pruned = None  # All its work is done.


def _cv(reporter: FitReporter, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = by_name(original, args, kwargs)
    params = with_a_seed(_with_own_folder(reporter, given.get("params") or {}), _SEEDS, reporter.library_seed)
    result = original(**given | {"params": params})
    stops_early = any((given | params).get(name) for name in _STOPPING)
    _note_cv(
        reporter,
        given.get("pool", given.get("dtrain")),
        result[0] if isinstance(result, tuple) else result,
        params,
        stops_early,
    )
    return result


class CatBoost(Integration):
    name = "catboost"
    other_packages = ("_catboost",)
    distributions = ("catboost",)
    preload = is_heavy = has_default_seed = True
    memory_phrases = ("std::bad_alloc", "bad allocation", "CUDA error 2: out of memory")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        matrices = Matrices()
        matrices.watch(undo, module.Pool)
        wrap_method(undo, module.core._CatBoostBase, "_train", functools.partial(_train, reporter, matrices))
        wrap_function(undo, module.cv, functools.partial(_cv, reporter))

    def limit_threads(self, module: Any, threads: int) -> None:
        """It counts the machine's cores, whatever the environment says."""

        def share(given: Mapping[str, Any]) -> dict[str, Any]:
            return {**given, "thread_count": threads} if given.get("thread_count", -1) == -1 else dict(given)

        def in_params(original: Any, model: Any, pool: Any, tests: Any, params: Any, *rest: Any) -> None:
            original(model, pool, tests, share(params), *rest)
            _forget(model, ["thread_count"], params)

        def as_argument(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            return original(**share(by_name(original, args, kwargs)))

        for_good = contextlib.ExitStack()
        wrap_method(for_good, module.core._CatBoostBase, "_train", in_params)
        wrap_method(for_good, module.core._CatBoostBase, "_base_predict", as_argument)
        wrap_method(for_good, module.Pool, "__init__", as_argument)
