"""What an integration can say about its library. All of it is optional."""

import abc
import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from labtrials.core.errors import Pruned
from labtrials.core.measurements import Measurement
from labtrials.scoring.fits import FitResult

Digest = Callable[[Any], int | None]
"""Tells a model's weights from others. It gives None for what is no model of its library."""


class TrackedFit(abc.ABC):
    """A fit, as the run that it belongs to sees it."""

    is_running = False
    pruned: Pruned | None = None
    """Once this is set, the library is to stop as it would stop early."""

    @abc.abstractmethod
    def facts_of(self, name: str) -> Measurement | None: ...

    @abc.abstractmethod
    def directed_curves(self) -> Iterator[tuple[str, Sequence[float], bool]]:
        """The name, the values and the direction of each curve whose direction is known."""

    def model_was_loaded(self, model: Any) -> None:  # noqa: B027
        """It may be this fit's, from a checkpoint."""

    @abc.abstractmethod
    def settle(
        self, following: "TrackedFit | None" = None, kept: Sequence[Any] = (), may_measure: bool = True
    ) -> FitResult:
        """When the `following` fit begins, or else the trial ends. `kept` has the values of `keep`."""


class Observer(Protocol):
    """Hears what a trial does with models and metrics outside a fit."""

    latest: TrackedFit | None
    predicts_new_rows: bool

    def model_was_saved(self, model: Any, digest: Digest) -> None: ...

    def model_was_loaded(self, model: Any, digest: Digest) -> None: ...

    def metric_was_computed(self, name: str, values: Iterable[Any], maximize: bool) -> None: ...

    def note_evaluation(self, result: Any, measurements: Mapping[str, Measurement]) -> None: ...


class Folders(Protocol):
    """Gives a library the folder to use in place of one that other trials name too."""

    def own(self, path: str, quietly: bool = False) -> str: ...

    def for_checkpoints(self, path: str) -> str: ...

    def is_anothers(self, checkpoint: str, folder: str) -> bool: ...

    def private(self, path: str) -> str: ...

    def for_a_log(self, path: str) -> str: ...


class Files(Protocol):
    """Gives a library that opens files from C the run's own copies."""

    def to_read(self, file: Any, is_a_model: bool = False) -> Any: ...

    def to_change(self, file: Any, appends: bool) -> Any: ...

    def writing(self, file: Any) -> contextlib.AbstractContextManager[Any]: ...

    def wrap_open(self, undo: contextlib.ExitStack, owner: Any, name: str) -> None: ...

    def child_started(self) -> None: ...


class Resumable(abc.ABC):
    """A fit whose state can be saved."""

    @abc.abstractmethod
    def save(self, folder: Path) -> Any:
        """What it returns is pickled beside what it writes."""

    @abc.abstractmethod
    def is_held_by(self, value: Any) -> bool:
        """Whether that is its model, or holds it."""

    def size(self) -> int:
        """About how many bytes `save` writes."""
        return 0

    def files(self) -> Sequence[str]:
        """Those that it has written and will read again. Another trial may write over them while it is cut off."""
        return ()


class Saved(NamedTuple):
    folder: Path
    state: Any
    is_the_end: bool
    """It is where a finished fit ended, which is now to be trained further."""


class FitCheckpoints(abc.ABC):
    """The checkpoints of one fit."""

    @abc.abstractmethod
    def find(self) -> Saved | None:
        """What the fit is to go on from."""

    @abc.abstractmethod
    def identify(self, identity: Mapping[str, Any]) -> None:
        """Notes what must be the same for a checkpoint to be this fit's, each under the words for it.

        It raises if the one that was found differs. A trial that was cut off then starts anew.
        """

    @abc.abstractmethod
    def kept_model(self) -> Any:
        """The artifact with which a state that `is_the_end` was saved."""

    @abc.abstractmethod
    def restore_generators(self) -> None:
        """The global random generators, as they were at the checkpoint."""

    @abc.abstractmethod
    def put_files_back(self, place: Callable[[str], str] = str) -> None:
        """Those of `Resumable.files`. `place` gives a path in place of the one that a file had."""

    @abc.abstractmethod
    def shared_files(self) -> list[str]:
        """All that the run has written where other runs may write too."""

    @abc.abstractmethod
    def save_if_due(self, fit: Resumable) -> None: ...

    @abc.abstractmethod
    def ended(self, fit: Resumable) -> None: ...


class CheckpointsOfARun(Protocol):
    def of_next_fit(self) -> FitCheckpoints | None: ...


class FitReporter(Protocol):
    """Where a library's training is reported."""

    next_fit_step: float
    share: float | None
    """Of its length that the fit has done when it next logs."""

    @property
    def scorebook(self) -> Observer: ...

    @property
    def params(self) -> Mapping[str, Any]: ...

    @property
    def library_seed(self) -> int | None:
        """For a library that has a default seed of its own, and was given none. None leaves it that default."""

    @property
    def infers_the_score(self) -> bool: ...

    @property
    def named_metrics(self) -> Sequence[str]: ...

    @property
    def may_prune(self) -> bool: ...

    def warn(self, text: str) -> None: ...

    @property
    def folders(self) -> Folders: ...

    @property
    def files(self) -> Files | None:
        """None for a trial that runs in the kernel."""

    @property
    def checkpoints(self) -> CheckpointsOfARun: ...

    def writes_checkpoints(self, paths: Iterable[str]) -> None: ...

    def fit_began(self, fit: TrackedFit) -> None: ...

    def curves_began(self) -> None: ...

    def log_fit(self, step: float, values: Mapping[str, float], unit: str, validation_growth: int | None) -> None:
        """As `log`, but a metric that the user logs is the user's, and rounds may wait for `flush`."""

    def overhear(self, step: float | None, values: Mapping[str, float]) -> None:
        """As `log`, for numbers that were meant for another reader, such as TensorBoard."""

    def child_is_starting(self) -> None: ...

    def flush(self) -> None: ...

    def progress(self, share: float, text: str) -> None: ...


class Integration:
    """A hook that takes `module` is called once the library is imported. One that takes a value gets those whose class,
    or a base of it, is the library's."""

    name: str
    """The module to wait for."""
    other_packages: tuple[str, ...] = ()
    """Where else its classes live."""
    distributions: tuple[str, ...] = ()
    """Its names on PyPI, if a result can depend on its version."""
    preload = False
    """It is slow to import, and safe to fork until it is used."""
    is_heavy = False
    """Its import takes a second or so, which is worth sparing a spawned worker. So is that of one with a runtime."""
    has_runtime = False
    """Unpickling one of its objects can start threads or a device, so the kernel never does."""
    thread_variables: tuple[str, ...] = ()
    import_time_prefixes: tuple[str, ...] = ()
    """Of the environment variables that it reads as it is imported."""
    cluster_variables: tuple[str, ...] = ()
    """The environment variables that change what it computes, and so go to a cluster."""
    worker_environment: ClassVar[Mapping[str, str]] = {}
    memory_errors: tuple[str, ...] = ()
    """The names of its exception classes that mean out of memory."""
    memory_phrases: tuple[str, ...] = ()
    """The same, for the text of a RuntimeError or of one of its own errors."""
    segment_prefixes: tuple[str, ...] = ()
    """Of its names in /dev/shm that go on with the id of the process that made them."""
    mended_threads: tuple[str, ...] = ()
    """The packages whose threads a trial does without."""
    is_tracked_in_scripts = True
    """Its `track` is called in the processes that a trial starts too."""
    has_default_seed = False
    """It ignores the global generators, so later repeats give it their seeds."""
    model_suffix = ""
    """Of the files that `save_model` writes."""

    def fork_hazard(self) -> str | None:
        """Its name for users, if it has started threads that a forked child would wait on for ever."""
        return None

    def before_fork(self) -> None:
        """In the kernel."""

    def after_fork(self) -> None:
        """In the kernel's fork: lets go of the threads and processes that were not copied."""

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        """The global settings that a fork would inherit, or None."""

    def write_settings(self, module: Any, settings: Any) -> None: ...

    def draw_seed(self, module: Any) -> int | None:
        """A number from its global generator, if it has one that users seed."""
        return None

    def seed(self, module: Any, seed: int) -> None: ...

    def random_state(self, module: Any) -> Any:
        """Of its global generator, for a checkpoint."""

    def set_random_state(self, module: Any, state: Any) -> None: ...

    def is_generator(self, value: Any) -> bool:
        """Whether it is a random generator, other than the global one."""
        return False

    def reseed(self, generator: Any, seed: int) -> None:
        """To a state that depends on its present one too, so that two generators stay apart."""

    def is_served(self, value: Any) -> bool:
        """Whether it writes through a thread, and has a `flush`."""
        return False

    def serve_here(self, value: Any, own_log: Callable[[str], str]) -> None:
        """In a worker, where the kernel's thread is missing."""

    def limit_threads(self, module: Any, threads: int) -> None:
        """For what `thread_variables` and threadpoolctl do not reach."""

    def in_worker(self) -> None:
        """Before a worker's run, whether the library is imported or not."""

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        """Follows its training during one run."""

    def reset(self, module: Any) -> None:
        """Forgets a run, in a worker that is to serve another."""

    def show_figures(self) -> None:
        """What it does at the end of a cell."""

    def reduce(self, value: Any, same_machine: bool) -> Any:
        """A recipe for pickle."""
        return NotImplemented

    def content(self, value: Any) -> tuple[Any, ...] | None:
        """All that a fingerprint has to cover, where pickle's view would miss some or never be the same twice."""
        return None

    def is_used_up(self, value: Any) -> bool | None:
        """For an object whose content can no longer be read once it has been used. None for any other."""
        return None

    def at_rest(self, value: Any) -> Any:
        """As it would be had it never been used, where using it changes nothing that a trial could feel."""
        return value

    def is_array(self, value: Any) -> bool:
        """Whether it is data that can be sent to a worker as it is."""
        return False

    def is_model(self, value: Any) -> bool:
        """Whether it is kept in the library's own file format."""
        return False

    def runs_on(self) -> tuple[str, ...]:
        """The packages that its models need, and that installing it does not bring."""
        return ()

    def export(self, value: Any, stem: Path) -> str | None:
        """Writes it in the library's own format, if that holds all of it, and returns the code that loads it."""
        return None

    def save_model(self, model: Any, path: Path) -> Any:
        """Returns what else `load_model` needs, which is pickled."""
        raise NotImplementedError

    def load_model(self, path: Path, extras: Any) -> Any:
        raise NotImplementedError


def is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and issubclass(type(value), kind)
