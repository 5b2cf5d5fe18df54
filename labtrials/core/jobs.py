"""What a supervisor is given: the job to run, and how."""

import abc
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from labtrials.core.messages import RunSpec

TRIAL_CODE = "_labtrials_trial_code_"
"""A local variable of this name marks the frame below which tracebacks are the user's."""


@dataclass(frozen=True)
class Replacements:
    """Values that a single run gets in place of the usual ones."""

    suggested: Mapping[str, Any] = field(default_factory=dict)
    own: Mapping[str, Any] = field(default_factory=dict)
    """For the job's parameters, a function's other arguments, or a cell's constants."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """For globals. Those of a module have its name before theirs."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """For keys or fields of any of those, by dotted names such as `cfg.epochs`."""


class Job(abc.ABC):
    """The user's code. On the clean and spawn paths it is pickled, along with its inputs."""

    needs_shell = False
    keeps = False
    """Whether `variables` will be asked for any."""
    replacements = Replacements()
    salts: Mapping[str, int] = MappingProxyType({})
    """Numbers from the notebook's global generators, by library, on which the trials' seeds depend too."""
    optional: Collection[str] = ()
    """The inputs that it reads only if a loop never runs. One that cannot be sent is left out."""

    @abc.abstractmethod
    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        """Replaces the labels in `params` by their options, and runs the code."""

    @abc.abstractmethod
    def variables(self) -> Mapping[str, Any]:
        """What the run left in its variables, for `keep`."""

    def why_not_kept(self, name: str) -> str:
        return "the trial has no such variable."

    def assigned(self) -> Mapping[str, Any]:
        """The variables in which the score may be found."""
        return {}

    def variable(self, name: str, default: Any) -> Any:
        """One of those, as it is now."""
        return default

    def show(self, value: Any) -> None:  # noqa: B027
        """Displays what a single run returned."""

    def inputs(self) -> Mapping[str, Any]:
        """The notebook's variables that must be in place before the run."""
        return {}

    def own_names(self) -> Iterable[str]:
        """Globals that the run sets before anything reads them, so the notebook's values are not needed."""
        return ()

    def imports(self) -> Iterable[str]:
        """Modules that the run will import, and that can be imported ahead of it."""
        return ()


@dataclass(frozen=True)
class Limits:
    memory: int | None = None
    trial_timeout: float | None = None
    stall: float | None = None


@dataclass(frozen=True)
class JobConfig:
    """What all the runs of a job have in common."""

    limits: Limits = field(default_factory=Limits)
    keep: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    """Those that may be the score, which no limit drops."""
    profile: bool = False
    parse: tuple[str, ...] = ()
    show_value: bool = False
    owner: int = 0
    """The process whose death ends everything."""
    scratch: str = ""
    neighbours: tuple[str, ...] = ()
    """The usage files of the kernel's other supervisors, at the start."""
    payload: str | None = None
    """The file that holds the job, when it is not inherited."""
    spawn: bool = False
    shell: bool = False
    preload: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    """Variables from a kernel on another machine."""
