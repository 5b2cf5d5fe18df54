"""What a trial tells the search about the limits: those of `require`, and the caps that end a trial."""

import math
from collections.abc import Iterator

from labtrials.core.revisions import Revision
from labtrials.core.trials import OUT_OF_GPU_MEMORY, Run, TrialRecord
from labtrials.scoring import constraints, objectives
from labtrials.search.history import Bound, ConstraintValue

_CAPS = {"peak_memory": "cap", "peak_gpu_memory": "gpu_cap", "duration": "trial_timeout"}


def bounds(revision: Revision) -> dict[str, Bound]:
    return {str(limit): Bound(limit.bound * limit.sign) for limit in revision.require}


def cap_hit(run: Run) -> tuple[str, float] | None:
    """What it ran out of, and how much of that there was."""
    memory = "peak_gpu_memory" if run.cause == OUT_OF_GPU_MEMORY else "peak_memory"
    name = {"oom": memory, "timeout": "duration"}.get(run.status)
    return (name, cap) if name and (cap := run.limits.get(_CAPS[name])) else None


def measured(runs: list[Run], name: str) -> ConstraintValue | None:
    """A run that hit the cap would have needed more. One that was pruned has shown its memory, but not its time."""
    if hit := next((hit for run in runs if (hit := cap_hit(run)) and hit[0] == name), None):
        return ConstraintValue(hit[1], censored=True)
    whole = [
        run for run in runs if run.status == "ok" or (run.status == "pruned" and name != "duration" and not run.cause)
    ]
    value = max((getattr(run, name) or 0 for run in whole or [e for e in runs if e.status == "pruned"]), default=0)
    return ConstraintValue(value, censored=not whole) if value else None


def _of_limits(trial: TrialRecord, revision: Revision) -> Iterator[tuple[str, ConstraintValue | None]]:
    for limit in revision.require:
        if trial.status == "ok":
            value = constraints.value_for(trial, limit)
            yield str(limit), None if value is None or math.isinf(value) else ConstraintValue(value * limit.sign)
        elif limit.sign > 0 and objectives.is_measured(trial.run, limit.metric):
            yield str(limit), measured(trial.current, limit.metric)


def constraint_values(trial: TrialRecord, revision: Revision) -> dict[str, ConstraintValue]:
    found = [*((name, measured(trial.current, name)) for name in _CAPS), *_of_limits(trial, revision)]
    return {name: constraint_value for name, constraint_value in found if constraint_value}


def is_explained(run: Run) -> bool:
    """Whether its readings say why it was ended. One that was refused a large allocation never got near its cap."""
    if hit := cap_hit(run):
        return (getattr(run, hit[0]) or 0) > hit[1] / 2
    return run.status == "pruned" and bool(run.cause)
