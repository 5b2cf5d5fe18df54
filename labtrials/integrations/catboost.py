"""CatBoost. Its curves are read from its own log, since any callback makes it copy the whole history each round."""

import contextlib
import functools
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from labtrials.integrations.base import FitReporter, Integration
from labtrials.integrations.fits import Fit
from labtrials.system.patching import by_name, wrap_function, wrap_method

_LOG = "catboost_training.json"
_ENTRY = re.compile(rb'^(?:"meta":)?(\{".*\}),?\r?$(?=\n)', re.MULTILINE)
_READ_INTERVAL = 0.1


class _LogReader:
    """The log is JSON with a line for its `meta` and one for each round. It is also a callback, to prune from."""

    def __init__(self, fit: Fit, path: str, theirs: Any) -> None:
        self._fit, self._path, self._theirs = fit, path, theirs
        self._position, self._total = 0, 0
        self._columns: dict[str, list[str]] = {}
        self.rounds = 0
        self.raised: BaseException | None = None
        """It would come out of CatBoost as another exception, so it waits here."""

    def after_iteration(self, info: Any) -> bool:
        return self.read() and (self._theirs is None or bool(self._theirs.after_iteration(info)))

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
        for key, name in {"learn": "learn", **names}.items():  # As in its `evals_result_`.
            metrics = meta["test_metrics" if key in names else "learn_metrics"]
            is_loss = {f"{name}_{each['name']}": each["best_value"] == "Min" for each in metrics}
            self._columns[key] = list(is_loss)
        self._fit.validates_by(dict(reversed(is_loss.items())))  # Its eval_metric is the first.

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
    folder = reporter.own_folder(str(params.get("train_dir", "catboost_info")), quietly="train_dir" not in params)
    return {**params, "train_dir": folder}


def _forget(model: Any, names: list[str], params: Mapping[str, Any]) -> None:
    """What we set of these, since a model that is loaded from a file takes them for its own parameters."""
    stored = json.loads((metadata := model.get_metadata())["params"])
    flat = {name: value for name, value in stored["flat_params"].items() if name not in names}
    stored["flat_params"] = flat | {name: params[name] for name in names if name in params}
    metadata["params"] = json.dumps(stored, default=str)


def _train(
    reporter: FitReporter, original: Any, model: Any, pool: Any, tests: Any, params: Any, clear: Any, earlier: Any
) -> None:
    fit, before = Fit(reporter, "round"), earlier.tree_count_ if earlier else 0
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as reading:
        writes, log = params.get("allow_writing_files") is not False, os.path.join(folder, _LOG)
        ours = _with_own_folder(reporter, params) if writes else params | {"train_dir": folder}
        ours |= {"json_log": log, "allow_writing_files": True}
        reader = _LogReader(fit, log, params.get("callbacks"))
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
    reporter.flush()
    _forget(model, ["train_dir", "json_log", "allow_writing_files"], params)
    kept, history = model.tree_count_ - before - 1, model.get_evals_result()
    curves = {f"{dataset}_{metric}": curve for dataset in history for metric, curve in history[dataset].items()}
    fit.went_back_to(
        kept, {name: each[kept] for name, each in curves.items() if len(each) >= max(reader.rounds, kept + 1)}
    )


def _cv(reporter: FitReporter, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = by_name(original, args, kwargs)
    return original(**given | {"params": _with_own_folder(reporter, given.get("params") or {})})


class CatBoost(Integration):
    name = "catboost"
    other_packages = ("_catboost",)
    distributions = ("catboost",)
    preload = True
    memory_phrases = ("std::bad_alloc", "bad allocation", "CUDA error 2: out of memory")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        wrap_method(undo, module.core._CatBoostBase, "_train", functools.partial(_train, reporter))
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
