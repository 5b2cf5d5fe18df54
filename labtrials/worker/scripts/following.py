"""All that a run does about its scripts, for as long as its code runs."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence

from labtrials.worker.reporting import Reporter
from labtrials.worker.scripts.listening import Listening
from labtrials.worker.scripts.parsing import Parsing
from labtrials.worker.scripts.statuses import Statuses


@contextlib.contextmanager
def following_scripts(
    parse: Sequence[str], reporter: Reporter, undo: contextlib.ExitStack, is_in_a_worker: bool
) -> Iterator[Statuses]:
    pid = os.getpid()

    def heard() -> int:
        if os.getpid() != pid:  # A fork may have copied the lock while it was held.
            return 0
        if parsing and is_in_a_worker:
            parsing.catch_up()
        with reporter.relaying:
            return reporter.relayed

    Listening(reporter, undo)
    parsing = Parsing(parse, reporter, is_in_a_worker) if parse and not reporter.spec.probe else None
    try:
        yield Statuses(heard, undo)
    finally:
        if parsing:
            parsing.stop()
        pruned, reporter.pruned_elsewhere = reporter.pruned_elsewhere, None
        if pruned and not isinstance(sys.exception(), KeyboardInterrupt):
            raise pruned  # A script that is pruned ends with an error, which is then not the trial's.
    if parsing:
        parsing.check()
