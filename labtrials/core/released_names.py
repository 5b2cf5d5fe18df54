"""Where things lived in the release that wrote format 1. Its artifacts and fingerprints name them so."""

_MODULES = {
    "base.dimensions": "core.dimensions",
    "base.errors": "core.errors",
    "base.records": "core.records",
    "base.space": "core.space",
    "front.drop_in": "api.hyperopt_fmin",
    "front.functions": "api.functions",
    "front.results": "api.results",
    "front.session": "api.session",
    "front.trial": "api.trial",
    "process.keras_objects": "integrations.tensorflow",
    "process.pickling": "transfer.pickling",
    "process.reporting": "worker.reporting",
    "services.cells.sealing": "sources.cells.probe",
    "services.expressions": "sources.expressions",
    **dict.fromkeys(("base.options", "services.store.archive", "sweeping.study"), "api.format_1_pickles"),
}
_MODULES |= {"tuning.study": "engine.study", "tuning.snapshot": "results.snapshot"}
_RECORDS = {
    **dict.fromkeys(("Curve", "Detail", "StoredDetail"), "core.curves"),
    **dict.fromkeys(("Attempt", "Leak", "Live", "Run", "TrialRecord"), "core.trials"),
    **dict.fromkeys(("Confirmation", "Objective", "Revision"), "core.revisions"),
}
_EXCEPTIONS = {
    ("process.keras_objects", "_rebuild_saveable"): "integrations.keras",
    ("process.pickling", "_remapped"): "integrations.numpy",
    **{(module, name): home for module in ("base.records", "core.records") for name, home in _RECORDS.items()},
    ("base.records", "Record"): "api.format_1_pickles",
    ("base.records", "Detail"): "api.format_1_pickles",
}
_PREFIX = "labtrials."
_FORMER_PACKAGES = tuple(
    _PREFIX + name for name in ("base", "front", "process", "services", "sweeping", "tuning", "core.records")
)
_FORMER = {_PREFIX + new: _PREFIX + old for old, new in _MODULES.items()}


def present_home(module: str, name: str) -> str:
    if not module.startswith(_FORMER_PACKAGES):
        return module
    old = module.removeprefix(_PREFIX)
    return _PREFIX + new if (new := _EXCEPTIONS.get((old, name)) or _MODULES.get(old)) else "labtrials"


def former_home(module: str | None) -> str | None:
    return _FORMER.get(module or "", module)
