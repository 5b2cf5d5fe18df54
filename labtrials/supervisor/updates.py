"""Turning all that a trial says into updates of bounded size."""

import codecs
import time
from collections.abc import Collection
from typing import Literal

from labtrials.core.curves import OUTPUT_TAIL
from labtrials.core.messages import (
    Caution,
    Checkpoint,
    Display,
    Growth,
    Mark,
    Points,
    Progress,
    Report,
    Saved,
    Suggested,
    Text,
    Update,
)
from labtrials.core.thinning import Thinner
from labtrials.core.units import format_size

Stream = Literal["stdout", "stderr"]

_TAIL_INTERVAL = 5.0
_MOST_METRICS = 400


class _Allowance:
    """A burst, then a steady rate."""

    def __init__(self, burst: float, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._at = burst, time.monotonic()

    def take(self, wanted: int) -> bool:
        now = time.monotonic()
        self._left, self._at = min(self._burst, self._left + (now - self._at) * self._per_second), now
        if wanted > self._left:
            return False
        self._left -= wanted
        return True


class UpdateBuffer:
    def __init__(self, run: int, wanted: Collection[str]) -> None:
        self.update, self._wanted = Update(run), wanted
        self.last_words = b""
        self._text = _Allowance(300_000, 10_000)
        self._displays = _Allowance(30_000_000, 500_000)
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in ("stdout", "stderr")}
        self._held: dict[Stream, bytes] = {}
        self._skipped = 0
        self._held_since = 0.0
        self._thinners: dict[str, Thinner] = {}

    def text(self, stream: Stream, data: bytes) -> None:
        if stream == "stderr":
            self.last_words = (self.last_words + data[-2000:])[-2000:]
        if not self._held and self._text.take(len(data)):
            self._append_text(stream, self._decoders[stream].decode(data))
            return
        self._held_since = self._held_since if self._held else time.monotonic()
        held = self._held.pop(stream, b"") + data
        self._held[stream] = held[-OUTPUT_TAIL // 2 :]
        self._skipped += len(held) - len(self._held[stream])

    def _append_text(self, stream: Stream, text: str) -> None:
        outputs = self.update.outputs
        if outputs and isinstance(outputs[-1], Text) and outputs[-1].stream == stream:
            outputs[-1] = Text(stream, outputs[-1].text + text)
        else:
            outputs.append(Text(stream, text))

    def add(self, report: Report) -> None:
        update = self.update
        match report:
            case Points(logs):
                for points in logs:
                    self._points(points)
            case Mark():
                update.marks.append(report)
            case Suggested():
                update.suggested.append(report)
            case Display():
                self._display(report)
            case Progress():
                update.progress = report
            case Growth():
                update.growth = report
            case Checkpoint(path):
                update.checkpoints.append(path)
            case Caution(text):
                update.warnings.append(text)
            case Saved(name, succeeded):
                update.saves[name] = succeeded

    def _points(self, points: dict[str, tuple[float, float]]) -> None:
        for name, point in points.items():
            if name not in self._thinners:
                if len(self._thinners) >= _MOST_METRICS and name not in self._wanted:
                    continue
                self._thinners[name] = Thinner()
            if passed := self._thinners[name].add(*point):
                self.update.points.setdefault(name, []).extend(passed)

    def _display(self, display: Display) -> None:
        warning = "The trial displayed too much too fast, so some displays were left out."
        # Each one also costs a message, and Jupyter limits their rate.
        if self._displays.take(len(str(display.data)) + 30_000):
            self.update.outputs.append(display)
        elif warning not in self.update.warnings:
            self.update.warnings.append(warning)

    def take(self, final: bool = False) -> Update:
        if self._held and (final or time.monotonic() - self._held_since > _TAIL_INTERVAL):
            if self._skipped:
                self._append_text("stdout", f"\n[… {format_size(self._skipped)} of output omitted …]\n")
            for stream, data in self._held.items():
                self._append_text(stream, self._decoders[stream].decode(data))
            self._held, self._skipped = {}, 0
        for name, thinner in self._thinners.items() if final else ():
            self.update.points.setdefault(name, []).extend(thinner.finish())
        update, self.update = self.update, Update(self.update.run)
        return update
