"""What a run returned or raised, whole, for a drop-in that has to hand it on. It crosses among the trial's files."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labtrials.core.messages import RunSpec
from labtrials.system.shell import main_namespace
from labtrials.transfer import artifacts

OUTCOME = "labtrials-outcome"


def _rebuilt(kind: type[BaseException], arguments: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(state)
    return error


@dataclass
class Outcome:
    result: dict[str, Any] | None = None
    error: BaseException | None = None

    @staticmethod
    def take(folder: Path) -> "Outcome | None":
        """Reads and removes what a worker left among the trial's files."""
        if not artifacts.exists(folder, OUTCOME):
            return None
        outcome: Outcome = artifacts.read(folder, OUTCOME)
        (folder / f"{OUTCOME}.pkl").unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()
        return outcome

    def __reduce__(self) -> tuple[Any, ...]:
        """pickle calls an exception's class with its `args`, which fails if it has an `__init__` of its own."""
        error = self.error
        if error is None or (
            type(error).__module__ == "builtins" or type(error).__reduce__ is not BaseException.__reduce__
        ):
            return Outcome, (self.result, error)
        return _failed, (type(error), error.args, vars(error))


def _failed(*parts: Any) -> Outcome:
    return Outcome(error=_rebuilt(*parts))


class OutcomeWriter:
    """Made in the kernel, whose classes it refers to by name."""

    def __init__(self) -> None:
        self.classes = [name for name, each in main_namespace().items() if isinstance(each, type)]

    def write(self, spec: RunSpec, outcome: Outcome) -> None:
        artifacts.write(Path(spec.files), OUTCOME, outcome, self.classes)

    @contextlib.contextmanager
    def of_errors(self, spec: RunSpec) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with contextlib.suppress(Exception):  # Then it comes back as a TrialError, with its traceback.
                self.write(spec, Outcome(error=error))
            raise
