"""`parse`: logging the numbers that a trial or its child processes print."""

import codecs
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

from labtrials.core.errors import Pruned, SetupError
from labtrials.system import pipes, processes
from labtrials.system.patching import set_variables, wrap_method
from labtrials.worker.channel import flush_output, wait_until_read
from labtrials.worker.reporting import RELAY_THREAD, Reporter
from labtrials.worker.scripts.numbers_in_text import NumbersInText

_STREAMS = {1: "stdout", 2: "stderr"}
_MOST_READS_AT_THE_END = 16


class Parsing:
    """A worker reads its own output through pipes, which its children inherit. The kernel's streams are wrapped."""

    def __init__(self, names: Sequence[str], reporter: Reporter, is_in_a_worker: bool) -> None:
        self._names, self._reporter, self._pid = names, reporter, os.getpid()
        self._readers = {descriptor: NumbersInText(names) for descriptor in _STREAMS}
        self._found: set[str] = set()
        self._doubt: SetupError | None = None
        self._undo = contextlib.ExitStack()
        set_variables(self._undo, {"PYTHONUNBUFFERED": "1"})  # Else a script's lines would come only at its end.
        self._undo.callback(self._read_the_last_lines)
        if is_in_a_worker:
            self._divert()
        for descriptor, name in _STREAMS.items():
            wrap_method(
                self._undo, getattr(sys, name), "write", functools.partial(self._write, descriptor, is_in_a_worker)
            )

    def _write(self, descriptor: int, is_diverted: bool, original: Any, text: str) -> Any:
        written = original(text)
        if not is_diverted:
            self._read(descriptor, text)
        if text.endswith("\n") and threading.current_thread() is threading.main_thread():
            self._reporter.stop_if_pruned_elsewhere()
        return written

    def _read(self, descriptor: int, text: str) -> None:
        reporter = self._reporter
        with reporter.relaying:
            try:
                for values in () if reporter.pruned_elsewhere else self._readers[descriptor].feed(text):
                    self._found.update(values)
                    reporter.relayed += 1
                    reporter.overhear(None, values)
            except Pruned as pruned:
                reporter.pruned_elsewhere = pruned
            except SetupError as doubt:
                self._doubt = self._doubt or doubt

    def _read_the_last_lines(self) -> None:
        for descriptor in _STREAMS:
            self._read(descriptor, "\n")

    def _divert(self) -> None:
        flush_output()
        (woken, wake), sources, originals = pipes.pipe(), {}, {}
        for descriptor in _STREAMS:
            source, sink = pipes.pipe()
            sources[source], originals[descriptor] = descriptor, os.dup(descriptor)
            os.dup2(sink, descriptor)
            os.close(sink)
        pipes.unblock(*sources)
        thread = threading.Thread(
            target=self._pass_on, args=[sources, originals, woken], name=RELAY_THREAD, daemon=True
        )
        thread.start()

        def restore() -> None:
            flush_output()
            os.write(wake, b".")
            thread.join()
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
            processes.close(woken, wake, *sources, *originals.values())

        self._undo.callback(restore)

    def _pass_on(self, sources: dict[int, int], originals: dict[int, int], woken: int) -> None:
        decoders = {source: codecs.getincrementaldecoder("utf-8")("replace") for source in sources}
        is_ending = False
        while not is_ending:
            is_ending = woken in pipes.wait_for([woken, *sources], 3600)
            for source in [*sources] * (_MOST_READS_AT_THE_END if is_ending else 1):
                with self._reporter.relaying:
                    if data := pipes.read_available(source):
                        pipes.write_all(originals[sources[source]], data)
                        self._read(sources[source], decoders[source].decode(data))
            if self._reporter.pruned_elsewhere:
                processes.send_signal(list(processes.descendants(self._pid)), processes.KILL)

    def catch_up(self) -> None:
        """Waits until what has been printed is being read."""
        if os.getpid() == self._pid:
            wait_until_read(1)
            wait_until_read(2)

    def stop(self) -> None:
        if os.getpid() == self._pid:
            self._undo.close()

    def check(self) -> None:
        """Once the trial's code has come to its end."""
        if self._doubt:
            raise self._doubt
        for name in (name for name in self._names if name not in self._found):
            advice = "Output that is captured, as by capture_output=True, is not read."
            self._reporter.warn(f"parse found no number after {name!r} in what a trial printed. {advice}")
