"""Turning format 2 into format 3. In format 2 a trial's row held its runs, and a confirmation was a list of scores."""

import random
import statistics

from labtrials.core.repeats import seeds
from labtrials.storage.codec import Json

_TUNERS = {"labtrials:fmin": "hyperopt", "labtrials:optimize": "optuna", "labtrials:SearchCV": "sklearn"}


def revision(stored: Json) -> Json:
    upgraded = {key: value for key, value in stored.items() if key not in ("home", "confirmation", "aside")}
    home = stored.get("home", "")
    return upgraded | ({"tuner": _TUNERS[home]} if home in _TUNERS else {"function": home})


def _with_candidates(run: Json) -> Json:
    """A run that was stored under the first rules for scores gets what those would have taken, in their order."""
    run = dict(run)
    validated_by, is_loss = run.pop("fit_metric", ""), run.pop("fit_metric_is_loss", False)
    order = [("score", "returned"), ("score", "assigned"), ("score", "logged"), ("loss", "returned")]
    order += [("val_loss", "logged")]
    if not validated_by:
        order += [("loss", "logged")]
    elif is_loss:
        order += [(validated_by, "returned"), (validated_by, "logged")]
    found: Json = {}
    for name, place in order:
        if name in run.get(place, ()):
            found.setdefault(name, {"value": run[place][name], "maximize": None if name == "score" else False})
    return run | {"candidates": list(found), "measurements": found}


def _run(stored: Json, purpose: str) -> Json:
    run = dict(stored if "candidates" in stored else _with_candidates(stored))
    fidelity = run.pop("screened_at", 0.0) or 1.0
    return run | {"fidelity": fidelity, "fold": run.get("repeat", 0), "purpose": purpose}


def _confirm_runs(trial: Json, own_runs: list[Json], old_revision: Json) -> tuple[list[Json], list[float]]:
    """Runs that stand for its stored fresh scores and for its fresh values of limited metrics, and those scores."""
    confirmation, number = old_revision.get("confirmation") or {}, trial["number"]
    scores, limited = confirmation.get("scores", {}).get(number), confirmation.get("limited", {}).get(number, {})
    if (scores is None and not limited) or confirmation["metric"] != trial.get("metric"):
        return [], []
    metric = confirmation["metric"]
    if scores:
        outcomes = [{"status": "ok", "returned": limited | {metric: score}} for score in scores]
        for outcome, score in zip(outcomes, scores, strict=True):
            outcome |= {"candidates": [metric], "measurements": {metric: {"value": score}}}
    elif scores is None:  # An earlier round has left only these values.
        outcomes = [{"status": "ok", "returned": dict(limited)}]
    else:
        outcomes = [{"status": "failed", "error": f"Trial {number} failed on a fresh seed."}]
    repeats = 1 + max(run["fold"] for run in own_runs)
    folds = repeats if own_runs[-1].get("read_repeat") else 1
    first_seed = random.Random(f"{old_revision['seed']}/confirm/{confirmation.get('round', 1)}").randrange(2**31)
    runs = []
    for index, (outcome, seed) in enumerate(zip(outcomes, seeds(first_seed, len(outcomes)), strict=True)):
        outcome["returned"] = {name: value for name, value in outcome.get("returned", {}).items() if value is not None}
        place = {"repeat": repeats + index, "fold": index % folds, "purpose": "confirm"}
        runs.append(outcome | place | {"params": own_runs[-1]["params"], "seed": seed})
    return runs, scores or []


def trial(stored: Json, old_revision: Json) -> tuple[Json, list[Json]]:
    """Returns the trial and its runs. `old_revision` is in format 2 as well."""
    upgraded = {key: value for key, value in stored.items() if key not in ("runs", "origin")}
    purpose = "single" if old_revision.get("single") else "search"
    if stored.get("origin") is not None:
        purpose, upgraded["refit_of"] = "refit", stored["origin"]
    own_runs = [_run(run, purpose) for run in stored["runs"]]
    confirm_runs, scores = _confirm_runs(stored, own_runs, old_revision)
    if confirm_runs:
        upgraded["confirmed_repeats"] = len(confirm_runs)
    if scores:  # Only the first objective was confirmed.
        upgraded["confirmed_scores"] = [statistics.fmean(scores), *stored["scores"][1:]]
    return upgraded, own_runs + confirm_runs
