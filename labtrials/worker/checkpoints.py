"""The checkpoints that a run takes of its libraries' fits, with no line from the user.

Each library saves and loads its own state. This decides when, and makes a checkpoint appear whole or not at all.
"""

import contextlib
import io
import json
import os
import pickle
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.messages import RunSpec
from labtrials.core.units import MB
from labtrials.integrations import registry
from labtrials.integrations.base import FitCheckpoints, Resumable, Saved
from labtrials.worker.files.guard import FileGuard
from labtrials.worker.steps import Steps

END_STATE = ".end-state"
"""Among a run's artifacts: the state of each fit whose model it has kept, for `extend`."""
KEPT = "kept"
"""Among the checkpoints of a run that extends another: that one's artifacts."""
WEIGHT_NOTES = "weights.jsonl"
SHORTEST_INTERVAL = 10.0
SHARE_OF_A_FIT = 0.01
"""What checkpoints may cost. The first has to go by a guess."""
_GUESSED_SECONDS, _GUESSED_RATE = 0.1, 200 * MB
_ABOUT = "about.pkl"

Points = Mapping[str, tuple[float, float]]


def _generators() -> dict[str, Any]:
    libraries = (library for library in registry.overriding("random_state") if library.name in sys.modules)
    return {library.name: library.random_state(sys.modules[library.name]) for library in libraries}


class _OneFit(FitCheckpoints):
    """Its checkpoints are the folders `fit-K.N`, for the run's fit K. The one with the highest N counts."""

    def __init__(self, run: "Checkpoints", index: int) -> None:
        self._run, self._name = run, f"fit-{index}"
        self._identity: Mapping[str, Any] = {}
        self._about: dict[str, Any] = {}
        self._since, self._interval, self._has_failed = time.monotonic(), 0.0, False
        found = run.folder.glob(f"{self._name}.[0-9]*/{_ABOUT}") if run.spec.resumed else ()
        self._folders = sorted((path.parent for path in found), key=lambda path: int(path.suffix[1:]))

    def find(self) -> Saved | None:
        if not self._folders:
            return None
        folder = self._folders[-1]
        self._about = pickle.loads((folder / _ABOUT).read_bytes())
        self._run.went_on = True
        self._run.steps.next |= self._about["next_steps"]
        return Saved(folder, self._about["state"], is_the_end="artifact" in self._about)

    def identify(self, identity: Mapping[str, Any]) -> None:
        self._identity = identity
        changed = [what for what, value in self._about.get("identity", {}).items() if identity.get(what) != value]
        if changed:
            advice = " extend can change only how long it trains. For anything else, use rerun."
            raise SetupError(f"The fit cannot go on, since {changed[0]} changed.{advice * self._run.spec.extends}")

    def kept_model(self) -> Any:
        from labtrials.transfer import artifacts

        return artifacts.read(self._run.folder / KEPT, self._about["artifact"])

    def restore_generators(self) -> None:
        for library in registry.overriding("random_state"):
            if library.name in self._about["generators"] and library.name in sys.modules:
                library.set_random_state(sys.modules[library.name], self._about["generators"][library.name])

    def put_files_back(self, place: Callable[[str], str] = str) -> None:
        for index, path in enumerate(map(place, self._about["files"])):
            os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
            shutil.copyfile(self._folders[-1] / f"file-{index}", path)

    def shared_files(self) -> list[str]:
        return self._run.guard.written() if self._run.guard else []

    def _write(self, fit: Resumable, folder: Path, files: Sequence[str], **about: Any) -> None:
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            about |= {"identity": self._identity, "next_steps": self._run.steps.next}
            about |= {"state": fit.save(partial), "files": list(filter(os.path.isfile, files))}
            for index, path in enumerate(about["files"]):
                # Through `open`, the trial would seem to have read it, as it reads a cache.
                own = self._run.guard.own_path(path) if self._run.guard else path
                with io.FileIO(own) as source, (partial / f"file-{index}").open("wb") as target:
                    shutil.copyfileobj(source, target)
            (partial / _ABOUT).write_bytes(pickle.dumps(about))
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def save_if_due(self, fit: Resumable) -> None:
        began = time.monotonic()
        if began - self._since < SHORTEST_INTERVAL or self._has_failed:
            return
        self._interval = self._interval or (_GUESSED_SECONDS + fit.size() / _GUESSED_RATE) / SHARE_OF_A_FIT
        if began - self._since < self._interval:
            return
        number = int(self._folders[-1].suffix[1:]) + 1 if self._folders else 0
        try:
            self._write(
                fit, folder := self._run.folder / f"{self._name}.{number}", fit.files(), generators=_generators()
            )
        except Exception as error:  # The fit is worth more than its checkpoint.
            self._has_failed = True
            self._run.warn(
                f"A fit takes no checkpoints, and so could not be resumed: {type(error).__name__}: {error!s:.300}"
            )
            return
        self._discard()
        self._folders, self._since = [folder], time.monotonic()
        self._interval = (self._since - began) / SHARE_OF_A_FIT

    def _discard(self) -> None:
        while self._folders:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)

    def ended(self, fit: Resumable) -> None:
        generators, folder = _generators(), Path(self._run.spec.artifacts, END_STATE, f"{self._name}.0")
        self._run.latest = (fit, lambda name: self._write(fit, folder, (), generators=generators, artifact=name))
        if not self._run.spec.extends:  # That could not start from nothing, were it cut off after its fit.
            self._discard()


class Checkpoints:
    def __init__(self, spec: RunSpec, steps: Steps, warn: Callable[[str], None]) -> None:
        self.spec, self.steps, self.warn, self.folder = spec, steps, warn, Path(spec.checkpoints)
        self.guard: FileGuard | None = None
        self.went_on = False
        self.latest: tuple[Resumable, Callable[[str], None]] | None = None
        """The fit that ended last, and what saves its state. An earlier one would keep its model alive."""
        self._fits, self._pid = 0, os.getpid()

    def of_next_fit(self) -> FitCheckpoints | None:
        """Fits are told apart by their order, which is fixed only on the trial's own thread."""
        is_its_own = threading.current_thread() is threading.main_thread() and os.getpid() == self._pid
        if not is_its_own or not self.spec.checkpoints:
            return None
        self._fits, self.latest = self._fits + 1, None
        return _OneFit(self, self._fits - 1)

    def save_end_state(self, name: str, kept: Any) -> None:
        """If this artifact is the latest fit's model."""
        if self.latest and self.latest[0].is_held_by(kept):
            (_, save), self.latest = self.latest, None
            with contextlib.suppress(Exception):  # Only `extend` needs it, which says so if it is missing.
                save(name)

    def note_weights(self, weights: int, points: Points) -> None:
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / WEIGHT_NOTES).open("a") as file:
                file.write(f"\n{json.dumps([weights, points])}")

    def weight_notes(self) -> Iterator[tuple[int, Points]]:
        path = self.folder / WEIGHT_NOTES
        for line in path.read_text().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):  # A kill has cut it.
                weights, points = json.loads(line)
                yield weights, {name: tuple(point) for name, point in points.items()}
