"""The view where there is no browser: a bar on stderr, then a summary."""

import shutil
import sys
import time

from labtrials.core.gate import GATE
from labtrials.core.records import format_value
from labtrials.tuning.study import Study
from labtrials.ui import summary

_BAR_WIDTH = 20
_TERMINAL_INTERVAL, _LOG_INTERVAL = 0.2, 10.0


class TextView:
    """Drawn from the user's thread. In a log file it is a line now and then."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._terminal = getattr(sys.stderr, "isatty", bool)()
        self._progress = summary.Progress(study)
        self._drawn, self._drawn_at = "", -_LOG_INTERVAL
        with GATE:
            study.listeners.append(self._progress)

    def _line(self) -> str:
        study, progress = self._study, self._progress
        with GATE:
            filled = round(_BAR_WIDTH * progress.partly_done() / max(1, progress.total))
            best = f"best {study.metric} {format_value(study.best.score)}" if study.best else ""
            bar = f"[{'#' * filled:-<{_BAR_WIDTH}}] {progress.done}/{progress.total}"
            return "  ".join(filter(None, (summary.title(study), bar, best, progress.time_left())))

    def draw(self, final: bool = False) -> None:
        interval = _TERMINAL_INTERVAL if self._terminal else _LOG_INTERVAL
        if self._study.revision.single or not self._progress.total:
            return
        if (final or time.monotonic() - self._drawn_at > interval) and (line := self._line()) != self._drawn:
            self.clear()
            shown = line[: shutil.get_terminal_size().columns - 1] if self._terminal else line
            print(shown, end="" if self._terminal and not final else "\n", file=sys.stderr, flush=True)
            self._drawn, self._drawn_at = line, time.monotonic()

    def clear(self) -> None:
        if self._terminal and self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = ""

    def finish(self) -> None:
        self.clear()
        self.draw(final=True)
        with GATE:
            self._study.listeners.remove(self._progress)
            text = summary.report(self._study)
        print(text, file=sys.stderr, flush=True)
