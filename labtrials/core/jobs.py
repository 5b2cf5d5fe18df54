"""What a supervisor is given: the job to run, and how."""

import abc
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from labtrials.core.messages import Limits, RunSpec

TRIAL_CODE = "_labtrials_trial_code_"
"""A local variable of this name marks the frame below which tracebacks are the user's."""


class Job(abc.ABC):
    """The user's code. On the clean and spawn paths it is pickled, along with its inputs."""

    needs_shell = False

    @abc.abstractmethod
    def run(self, order: RunSpec, params: dict[str, Any]) -> Any:
        """Replaces the labels in `params` by their options, and runs the code."""

    @abc.abstractmethod
    def variables(self) -> Mapping[str, Any]:
        """What the run left in its variables, for `keep`."""

    def assigned(self) -> Mapping[str, Any]:
        """The variables in which the score may be found."""
        return {}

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
class JobConfig:
    limits: Limits = field(default_factory=Limits)
    keep: tuple[str, ...] = ()
    profile: bool = False
    single: bool = False
    """One run, whose output is shown as it comes."""
    owner: int = 0
    """The process whose death ends everything."""
    scratch: str = ""
    parcel: str | None = None
    """The file that holds the job, when it is not inherited."""
    spawn: bool = False
    shell: bool = False
    preload: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    """Variables from a kernel on another machine."""
