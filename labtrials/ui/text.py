"""The view where there is no browser: a bar on stderr, then a summary."""

import shutil
import sys
import time

from labtrials.results.snapshot import Snapshot
from labtrials.ui import summary

_BAR_WIDTH = 20
_TERMINAL_INTERVAL, _LOG_INTERVAL = 0.2, 10.0


def printable(text: str) -> str:
    """Users' text must not become a terminal's escape codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class TextView:
    """Drawn from the user's thread. In a log file it is a line now and then."""

    def __init__(self) -> None:
        self._terminal = getattr(sys.stderr, "isatty", bool)()
        self._drawn, self._drawn_at = "", -_LOG_INTERVAL

    def _line(self, state: Snapshot) -> str:
        filled = round(_BAR_WIDTH * summary.share_done(state))
        best = f"best {state.revision.metric} {summary.best_score(state, state.best)}" if state.best else ""
        bar = f"[{'#' * filled:-<{_BAR_WIDTH}}] {summary.count_done(state)}"
        return printable("  ".join(filter(None, (summary.title(state), bar, best, summary.time_left(state)))))

    def draw(self, state: Snapshot, final: bool = False) -> None:
        interval = _TERMINAL_INTERVAL if self._terminal else _LOG_INTERVAL
        if state.revision.single or not (summary.total(state) or summary.has_no_total(state)):
            return
        if (final or time.monotonic() - self._drawn_at > interval) and (line := self._line(state)) != self._drawn:
            self.clear()
            shown = line[: shutil.get_terminal_size().columns - 1] if self._terminal else line
            print(shown, end="" if self._terminal and not final else "\n", file=sys.stderr, flush=True)
            self._drawn, self._drawn_at = line, time.monotonic()

    def clear(self) -> None:
        if self._terminal and self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = ""

    def finish(self, state: Snapshot) -> None:
        self.clear()
        self.draw(state, final=True)
        print("\n".join(map(printable, summary.report(state).split("\n"))), file=sys.stderr, flush=True)
