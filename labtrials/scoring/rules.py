"""The rules that pick a trial's score when no metric is named. The manual has them in words."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from labtrials.core.measurements import Measurement
from labtrials.scoring import names

_ROLES = ("loss", "stand-in", "metric")
_MOST_CANDIDATES = 8
_OTHER_SPREAD = 5
"""Another split of the targets hardly changes their spread by this factor. A logarithm or another unit does."""


class Numbers(NamedTuple):
    """All that a run came to."""

    returned: Mapping[str, float]
    assigned: Mapping[str, float]
    """Without those that were logged after they had been assigned."""
    logged: Mapping[str, float]
    facts: Mapping[str, Measurement]
    """What the worker saw of some of these, and of the stand-ins, in each library's order of preference."""
    judged_apart: bool = False
    """The trial's own code has called a metric function or predicted new rows, so it checks its model on something."""
    maximize: bool | None = None
    """For `score`, if the worker has seen what that was computed from."""


class Decision(NamedTuple):
    candidates: dict[str, Measurement]
    """The score first, then those to go by if trials cannot be compared on that."""
    question: str = ""
    """Why the rules do not settle it, as a clause, and what to write."""


def measurement_of(name: str, numbers: Numbers) -> Measurement | None:
    """The user's own word comes first: what was returned, then what was assigned, then the log."""
    known = numbers.facts.get(name)
    for origin, values in (("as returned", numbers.returned), ("as assigned", numbers.assigned)):
        if name not in values:
            continue
        if known and known.value == values[name] and not known.doubt:
            return dataclasses.replace(known, origin=known.origin or origin)
        own = names.by_its_name(name, values[name])
        maximize = known.maximize if known and own.maximize is None else own.maximize
        return dataclasses.replace(own, origin=origin, maximize=maximize, monitored=known.monitored if known else 0)
    if known is None and name in numbers.logged:
        return dataclasses.replace(names.by_its_name(name, numbers.logged[name]), origin="as last logged")
    return known


def _held_out(measured: Mapping[str, Measurement]) -> dict[str, Measurement]:
    """A test set counts only where nothing else was held out."""
    validation = {name: each for name, each in measured.items() if each.data == "validation"}
    # A logged `val_size` or `eval_time` does not show that the trial has validated anything.
    telling = {name: each for name, each in validation.items() if each.tracked or _may_be_a_metric(name)}
    test = {name: each for name, each in measured.items() if each.data == "test"}
    return telling or {name: each for name, each in test.items() if each.tracked or _may_be_a_metric(name)}


def _may_be_a_metric(name: str) -> bool:
    return names.direction_of(name) is not None or not {"score", "metric"}.isdisjoint(names.words_of(name))


def _in_order(measured: Mapping[str, Measurement]) -> dict[str, Measurement]:
    """Those that can be a score, the best suited first."""
    # Several things called a loss, beside or without the whole one, are its terms.
    losses = [name for name, each in measured.items() if names.is_a_loss(name) and each.role != "stand-in"]
    terms = {name for name in losses if measured[name].role != "loss" and len(losses) > 1}
    terms |= {name for name, each in measured.items() if each.role == "part"}
    usable = [
        name for name, each in measured.items() if each.maximize is not None and (each.monitored or name not in terms)
    ]

    def preference(name: str) -> tuple[bool, int, int]:
        each = measured[name]
        is_the_users_loss = each.role == "loss" and not each.tracked
        return not is_the_users_loss, -each.monitored, _ROLES.index(each.role if each.role in _ROLES else "metric")

    return {name: measured[name] for name in sorted(usable, key=preference)}


def _is_the_users_loss(numbers: Numbers, measured: Mapping[str, Measurement]) -> bool:
    """Whether the `loss` that the user returned or logged is meant as the score, and is not the training loss."""
    loss = measured.get("loss")
    if loss is None or loss.data == "training" or (loss.tracked and "loss" not in numbers.returned):
        return False
    others = {name: each for name, each in measured.items() if name != "loss"}
    if any(each.data == "training" and each.tracked and each.value == loss.value for each in others.values()):
        return not _held_out(others)
    if "loss" not in numbers.returned:
        held_out = _held_out(others)
        return "val_loss" not in held_out and all(each.tracked for each in held_out.values())
    beside = {name: each for name, each in others.items() if name in numbers.returned}
    is_derived = any(math.isclose(loss.value, top - each.value) for each in beside.values() for top in (0, 1))
    return is_derived or all(each.role != "loss" for each in _held_out(beside).values())


def _checks_beside(numbers: Numbers, loss: Measurement) -> list[str]:
    """The numbers that the trial seems to have measured on other rows than its training loss."""
    known = set(numbers.logged.values())
    found = []
    for name, value in {**numbers.assigned, **numbers.returned}.items():
        is_held_out = names.data_of(name) in ("validation", "test")
        # In a loop of the user's own, a variable such as `accuracy` is as likely to be that of a training batch.
        may_be_held_out = is_held_out or (loss.tracked and names.data_of(name) == "unknown")
        if may_be_held_out and _may_be_a_metric(name) and value not in known:
            found.append(name)
    own_logs = (name for name in numbers.logged if name not in numbers.facts or not numbers.facts[name].tracked)
    if loss.tracked:
        found += [name for name in own_logs if names.data_of(name) == "unknown" and _may_be_a_metric(name)]
    return found


def line_for(candidates: Collection[str]) -> str:
    """A sentence that names the candidates, and gives the line to write for the first."""
    first = next(iter(candidates))
    direction = {True: "maximize", False: "minimize"}.get(names.direction_of(first))  # type: ignore[arg-type]
    line = f"--{direction} {first}" if direction else f"--maximize {first} or --minimize {first}"
    keyword = f"{direction or 'maximize'}={first!r}"
    listed = f"The candidates are {', '.join([*candidates][:12])}. " if len(candidates) > 1 else ""
    return f"{listed}Name the score, as in {line} ({keyword} in a function), or compute it and return it."


def question_about(name: str, measurement: Measurement) -> str:
    """For a score whose value is in doubt. Naming it would not help."""
    return (
        f"{name} is not known for the model that it is left with, since {measurement.doubt}. "
        "Compute the score at the end and return it, as in `return my_loss(model)`, or as a cell's last line."
    )


def _inferred(numbers: Numbers, measured: Mapping[str, Measurement]) -> Decision:
    held_out = _held_out(measured)
    candidates = _in_order(held_out)
    is_users_loss = _is_the_users_loss(numbers, measured)
    if is_users_loss and ("loss" in numbers.returned or held_out):
        return Decision({"loss": measured["loss"]} | candidates)
    undirected = [name for name, each in held_out.items() if each.monitored and each.maximize is None]
    if held_out and (undirected or all(each.role == "stand-in" for each in candidates.values())):
        named = undirected or [name for name, each in held_out.items() if each.role != "stand-in"]
        cause = "a whole loss or a metric of known direction"
        return Decision({}, f"it was validated, but not by {cause}. {line_for(named)}")
    if held_out:
        return Decision(candidates)
    training = {name: each for name, each in measured.items() if each.data == "training" and each.tracked}
    losses = {name: each for name, each in _in_order(training).items() if not each.maximize}
    losses = {"loss": measured["loss"]} if is_users_loss else losses
    for name, loss in [*losses.items()][:1]:
        checks = _checks_beside(numbers, loss)
        if checks or (loss.tracked and numbers.judged_apart):
            cause = f"its only curve is the training loss, {name}, though it seems to check its model on other rows"
            return Decision({}, f"{cause}. {line_for([*checks, name])}" if checks else f"{cause}. {_RETURN_IT}{name}.")
    return Decision(losses)


_RETURN_IT = "Return that number, or end the cell with it. To tune on the training loss, write --minimize "


def decide(numbers: Numbers) -> Decision:
    # An assigned number counts only under a name that is logged too, or it could be any constant of the cell.
    in_play = dict.fromkeys([*numbers.facts, *numbers.returned, *numbers.logged])
    measured = {name: each for name in in_play if (each := measurement_of(name, numbers)) and name != "score"}
    if "loss" in numbers.assigned and "loss" not in numbers.returned and "loss" in numbers.facts:
        # `loss, accuracy = model.evaluate(...)` does not make the fit's training loss the user's own.
        measured["loss"] = numbers.facts["loss"] if numbers.facts["loss"].tracked else measured["loss"]
    candidates, question = _inferred(numbers, measured)
    candidates = dict([*candidates.items()][:_MOST_CANDIDATES])
    trusted = {name: each for name, each in candidates.items() if not each.doubt}
    if score := measurement_of("score", numbers):
        score = dataclasses.replace(score, maximize=numbers.maximize)
        return Decision({}, question_about("score", score)) if score.doubt else Decision({"score": score} | trusted)
    for name, first in [*candidates.items()][:1]:
        if first.doubt:
            return Decision({}, question_about(name, first))
    return Decision(trusted, question)


def difference(one: Measurement, other: Measurement) -> str:
    """Why two trials' values of one metric cannot be compared, in words. Empty if they can."""
    if one.scale != other.scale:
        return f"one trial has {one.scale or 'the default settings'}, and another {other.scale or 'the defaults'}"
    if not one.targets or not other.targets:
        return ""
    (order, values, spread), (other_order, other_values, other_spread) = one.targets, other.targets
    is_transformed = order == other_order and values != other_values
    is_rescaled = 0 < _OTHER_SPREAD * min(spread, other_spread) < max(spread, other_spread)
    return "the validation targets or their weights differ between trials" if is_transformed or is_rescaled else ""
