"""Runs that were stored under the first rules for scores. They keep the scores that they had."""

from typing import Any

from labtrials.core.measurements import Measurement


def with_candidates(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a run, with what those rules would have taken for its score, in their order."""
    if "candidates" in fields:
        return fields
    fields = dict(fields)
    validated_by, is_loss = fields.pop("fit_metric", ""), fields.pop("fit_metric_is_loss", False)
    order = [("score", "returned"), ("score", "assigned"), ("score", "logged"), ("loss", "returned")]
    order += [("val_loss", "logged")]
    if not validated_by:
        order += [("loss", "logged")]
    elif is_loss:
        order += [(validated_by, "returned"), (validated_by, "logged")]
    found: dict[str, Measurement] = {}
    for name, place in order:
        if name in fields.get(place, ()):
            found.setdefault(name, Measurement(fields[place][name], maximize=None if name == "score" else False))
    return fields | {"candidates": tuple(found), "measurements": found}
