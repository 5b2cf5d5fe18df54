"""Where things lived in earlier releases. Their pickles and fingerprints name them so."""

import importlib
import importlib.machinery
import types
from typing import Any

_STAND_INS = "storage.legacy.pickles"
_MOVED_SINCE_FORMAT_1 = {
    "base.dimensions": "core.dimensions",
    "base.errors": "core.errors",
    "base.records": "core.trials",
    "base.space": "core.space",
    "front.drop_in": "api.hyperopt_fmin",
    "front.functions": "api.functions",
    "front.results": "api.results",
    "front.session": "core.errors",
    "front.trial": "api.trial",
    "process.keras_objects": "integrations.tensorflow",
    "process.pickling": "transfer.pickling",
    "process.reporting": "worker.reporting",
    "services.cells.sealing": "core.labels",
    "services.expressions": "sources.expressions",
    **dict.fromkeys(("base.options", "services.store.archive", "sweeping.study"), _STAND_INS),
}
_MOVED = _MOVED_SINCE_FORMAT_1 | {
    "api.session": "core.errors",
    "core.records": "core.trials",
    "sources.distributions": "adapters.sklearn.distributions",
    **dict.fromkeys(("tuning.snapshot", "tuning.study"), _STAND_INS),
}
_MOVED_BY_THEMSELVES = {
    "process.keras_objects._rebuild_saveable": "integrations.keras._rebuild_saveable",
    "process.pickling._remapped": "integrations.numpy._remapped",
    "sweeping.study.Study": f"{_STAND_INS}.study_of_format_1",
    "tuning.study.Study": f"{_STAND_INS}.study_of_format_2",
    "core.records.Objective": "core.revisions.Objective",
}
for _module in ("base.records", "core.records"):
    for _name in ("Curve", "Detail", "StoredDetail"):
        _MOVED_BY_THEMSELVES[f"{_module}.{_name}"] = f"core.curves.{_name}"
    for _name in ("Record", "Run", "TrialRecord", "Revision", "Confirmation"):
        _MOVED_BY_THEMSELVES[f"{_module}.{_name}"] = f"{_STAND_INS}.{_name}"

_PREFIX = "labtrials."
_FORMER_PACKAGES = ("base", "front", "process", "services", "sweeping", "tuning")
_NAMES_IN_FORMAT_1 = {_PREFIX + new: _PREFIX + old for old, new in reversed(_MOVED_SINCE_FORMAT_1.items())}


def name_in_format_1(module: str | None) -> str | None:
    return _NAMES_IN_FORMAT_1.get(module or "", module)


class FormerModules:
    """An importer for modules that have moved, so that plain pickle and joblib can load what names them too."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        former = name.removeprefix(_PREFIX)
        if name.startswith(_PREFIX) and (former in _MOVED or former.partition(".")[0] in _FORMER_PACKAGES):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Python makes an empty one."""

    def exec_module(self, module: types.ModuleType) -> None:
        former = module.__name__.removeprefix(_PREFIX)

        def present(name: str) -> Any:
            if name.startswith("__") or former not in _MOVED:
                raise AttributeError(name)
            home, _, name = _MOVED_BY_THEMSELVES.get(f"{former}.{name}", f"{_MOVED[former]}.{name}").rpartition(".")
            return getattr(importlib.import_module(_PREFIX + home), name)

        vars(module)["__getattr__"] = present
