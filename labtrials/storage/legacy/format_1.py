"""Turning format 1 into format 2. In format 1 a trial was one process, and its attempts were a list of figures."""

from collections.abc import Sequence

from labtrials.storage.codec import Json

_SAME_IN_REVISION = "name number seed single code fingerprint found_metric space axes limits n versions created"
_SAME_IN_RUN = "params seed status started duration pid peak_memory peak_gpu_memory value error cause limits"
_SAME_IN_TRIAL = "number point status metric error cause code lost"


def _picked(keys: str, stored: Json) -> Json:
    return {key: stored[key] for key in keys.split()}


def revision(stored: Json) -> Json:
    came_from_fmin = not stored["single"] and not stored["axes"]
    return _picked(_SAME_IN_REVISION, stored) | {
        "objectives": [{"metric": stored["metric"], "maximize": stored["maximize"]}],
        "fingerprint_format": 1,
        "opened": stored["number"],
        "home": "labtrials:fmin" if came_from_fmin else "",
    }


def trial(stored: Json, artifacts: Sequence[str], holders: int) -> Json:
    """`keep` and `keep_best` were not noted. They are taken from its artifacts, and from how many trials have any."""
    attempts = stored["attempts"]
    if attempts and attempts[-1]["status"] == stored["status"]:
        attempts = attempts[:-1]  # That one is the trial itself.
    earlier = [attempt | _picked("seed started", stored) for attempt in attempts]
    scores = {} if stored["score"] is None else {stored["metric"]: stored["score"]}
    last = _picked(f"{_SAME_IN_RUN} warnings leftovers", stored) | {
        "logged": scores,
        "measurements": {name: {"value": score} for name, score in scores.items()},
        "candidates": list(scores),
        "keep": artifacts,
        "keep_best": holders,
    }
    if stored["leak"]:
        last["leak"] = stored["leak"]
    return _picked(_SAME_IN_TRIAL, stored) | {"runs": [*earlier, last], "scores": list(scores.values())}
