"""The guardian: the supervisor's parent, which does nothing until it is time to end everything.

Either of the two can be killed, and the other still ends every descendant and removes their files.
"""

import contextlib
import os
import select
from typing import NoReturn

from labtrials.core.jobs import JobConfig
from labtrials.supervisor.supervisor import Supervisor
from labtrials.system import pipes, processes, shared_memory
from labtrials.system.files import remove_scratch
from labtrials.worker import detach
from labtrials.worker.run import LoadedJob


def guard(config: JobConfig, job: LoadedJob | None, commands: int, events: int) -> NoReturn:
    try:
        detach.leave_kernel()
        processes.adopt_orphans()
        pipes.write_all(events, pipes.frame(os.getpid()))
        if processes.LINUX and (supervisor := os.fork()):
            _wait(supervisor, config.owner, commands)
        else:
            Supervisor(config, job, commands, events).serve()
    finally:
        try:
            _clear_up(config.scratch)
        finally:
            os._exit(0)  # atexit handlers are the kernel's, and would delete its files.


def _wait(supervisor: int, owner: int, commands: int) -> None:
    poller = select.poll()
    poller.register(commands, 0)  # Wakes for a closed pipe only, and leaves the commands to the supervisor.
    for descriptor in filter(None, map(processes.exit_descriptor, (supervisor, owner))):
        poller.register(descriptor, select.POLLIN)
    while not poller.poll(500) and not os.waitpid(supervisor, os.WNOHANG)[0]:
        pass


def _clear_up(scratch: str) -> None:
    processes.end_descendants()
    with contextlib.suppress(OSError):
        for name in os.listdir(scratch):
            shared_memory.remove_noted(os.path.join(scratch, name))
    remove_scratch(scratch)


def spawned() -> NoReturn:
    """The start of a guardian that is a fresh interpreter. Its pipes come as stdin and stdout."""
    commands, events = os.dup(0), os.dup(1)
    guard(pipes.read_message(commands), None, commands, events)
