"""What the trials of one revision of a sweep have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from labtrials.core.dimensions import Dimension
from labtrials.core.requirements import Requirement
from labtrials.core.space import Axis
from labtrials.core.trials import Purpose

Tuner = Literal["labtrials", "hyperopt", "optuna", "sklearn"]


@dataclass(frozen=True)
class Objective:
    metric: str | None = None
    """None if it is inferred from the trials, and then the direction is too."""
    maximize: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.maximize else 1


@dataclass(frozen=True, eq=False)
class Revision:
    """What a sweep's trials have in common."""

    name: str | None
    number: int
    seed: int
    objectives: tuple[Objective, ...]
    single: bool = False
    """It has no dimensions. Its trials are runs of a cell or function, which may differ from one to the next."""
    code: str = ""
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    fingerprint_format: int = 2
    found_metric: str | None = None
    """Stands in for an objective's metric that was not named."""
    metric_reason: str = ""
    """Why that is not the trials' own first choice, if it is not."""
    question: str = ""
    """Why its trials cannot be compared by any metric, and what to write."""
    scoring_rules: int = 1
    """The version of the rules that its trials were scored by."""
    space: Mapping[str, str] = field(default_factory=dict)
    axes: Mapping[str, Axis] = field(default_factory=dict)
    suggested: Mapping[str, Dimension] = field(default_factory=dict)
    """The first dimension that each was asked for with."""
    unread: tuple[str, ...] = ()
    """The parameters that its code does not read."""
    qualified_name: str = ""
    """Where its function can be found again, as `module:name`."""
    tuner: Tuner = "labtrials"
    """Whose interface it was run through. Another tuner keeps results of its own, which must stay the same as ours."""
    repeats: int = 1
    score_at: str = "last"
    require: tuple[Requirement, ...] = ()
    baseline: str = ""
    """The values of the setting that it is to beat, as text. The trial that ran them has the same."""
    is_ablation: bool = False
    parse: tuple[str, ...] = ()
    learnt_from: tuple[str, ...] = ()
    """What has guided its search, in words."""
    limits: Mapping[str, float | None] = field(default_factory=dict)
    n: int = 0
    spent: float = 0.0
    """The seconds for which its search has run in all, which count against a budget."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The state of each file that its trials read, by path."""
    opened_files: tuple[str, ...] = ()
    """Those of them that Python was seen to open. The others are only named."""
    outputs: tuple[str, ...] = ()
    """The files and folders that they write."""
    shared_files: tuple[str, ...] = ()
    """Those of them through which trials would spoil each other, so that they go one at a time."""
    versions: Mapping[str, str] = field(default_factory=dict)
    created: float = 0.0
    opened: int = 0
    """Highest for the revision that was run last."""

    @property
    def purpose(self) -> Purpose:
        """The purpose of the trials that it ranks."""
        return "single" if self.single else "search"

    @property
    def is_asked_from_outside(self) -> bool:
        """Whether another tuner chooses its trials. scikit-learn leaves that to us."""
        return self.tuner in ("hyperopt", "optuna")

    @property
    def metric(self) -> str | None:
        return self.objectives[0].metric or self.found_metric

    @property
    def metrics(self) -> list[str]:
        """Of all its objectives."""
        return [each.metric or self.found_metric or "score" for each in self.objectives]

    @property
    def other_metrics(self) -> list[str]:
        """Of its objectives and limits, but for the score's."""
        return list(dict.fromkeys([*self.metrics, *(each.metric for each in self.require)]))[1:]

    @property
    def maximize(self) -> bool:
        return self.objectives[0].maximize

    @property
    def sign(self) -> int:
        return self.objectives[0].sign
