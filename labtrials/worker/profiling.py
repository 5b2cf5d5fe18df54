"""Naming the source lines whose memory grows, with tracemalloc."""

import collections
import linecache
import os
import time
import tracemalloc

from labtrials.core.messages import Growth
from labtrials.system.modules import is_library_file
from labtrials.worker.reporting import Send

_FRAMES = 12
_WARM_UP_STEPS = 2


def _blamed(traceback: tracemalloc.Traceback) -> tuple[str, int]:
    """The innermost line of the user's own code, else the innermost line."""
    frame = next((each for each in reversed(traceback) if not is_library_file(each.filename)), traceback[-1])
    return frame.filename, frame.lineno


class Profiler:
    """Traces from the second logged step on: before that all is warm-up, and slow to trace."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._marks = 0
        self._first_step = self._step = 0.0
        self._report_at = 0.0

    def on_mark(self, step: float) -> None:
        self._marks, self._step = self._marks + 1, step
        if self._marks == _WARM_UP_STEPS:
            self._first_step = step
            tracemalloc.start(_FRAMES)
        elif self._marks > _WARM_UP_STEPS + 1 and time.monotonic() >= self._report_at:
            self._report()

    def _report(self) -> None:
        began = time.monotonic()
        steps = self._step - self._first_step
        if steps <= 0 or not tracemalloc.is_tracing():
            return
        sizes: collections.Counter[tuple[str, int]] = collections.Counter()
        for statistic in tracemalloc.take_snapshot().statistics("traceback"):
            if not statistic.traceback[-1].filename.startswith((tracemalloc.__file__, os.path.dirname(__file__))):
                sizes[_blamed(statistic.traceback)] += statistic.size
        lines = [
            (f'File "{file}", line {line}: {linecache.getline(file, line).strip()[:200]}', size / steps)
            for (file, line), size in sizes.most_common(5)
        ]
        self._send(Growth(sizes.total() / steps, lines))
        self._report_at = time.monotonic() + (time.monotonic() - began) * 10
