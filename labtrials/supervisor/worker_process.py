"""The supervisor's hold on one worker process: starting it, its pipes, and its end."""

import errno
import itertools
import os
import shutil
import subprocess
import traceback
from collections.abc import Callable
from typing import NoReturn

from labtrials.core.jobs import JobConfig
from labtrials.core.messages import RunSpec
from labtrials.system import descriptors, meter, pipes, processes
from labtrials.system.interpreter import start_python
from labtrials.worker import detach, entry
from labtrials.worker.channel import Channel
from labtrials.worker.resources import CoreShare
from labtrials.worker.run import LoadedJob

_DESCRIPTORS = 14
"""Nine for a worker, and a few with which to go on reading /proc."""
_serial_numbers = itertools.count()


def _be_child(life: Callable[[], None]) -> NoReturn:
    """Never returns into the supervisor's code, which the child has a copy of."""
    try:
        life()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class WorkerProcess:
    """It starts at once, gets ready, and waits for its spec."""

    def __init__(self, config: JobConfig, job: LoadedJob | None, cores: CoreShare, read_files: list[int]) -> None:
        if not descriptors.has_spare(_DESCRIPTORS):
            raise OSError(errno.EMFILE, descriptors.shortage())
        self._config = config
        self.folder = os.path.join(config.scratch, f"{os.getpid():x}-{next(_serial_numbers):x}")
        os.mkdir(self.folder, 0o700)
        os.mkdir(os.path.join(self.folder, "tmp"))
        (self.stdout, self.stderr, self.reports), self._far_ends = zip(*(pipes.pipe() for _ in range(3)), strict=True)
        self._far_commands, self._commands = pipes.pipe()
        self.pipes = (self.stdout, self.stderr, self.reports)
        pipes.unblock(*self.pipes, self._commands)
        processes.keep_from_forks(*self.pipes, self._commands)
        self.commands = pipes.FrameWriter(self._commands)
        self._reports_path = f"/proc/{os.getpid()}/fd/{self.reports}"
        self.inherited = self.kept = 0
        self.threads = 0
        """Those of its run, once it has had one. A library that has started cannot change their number."""
        self.pid = 0
        self.exit_descriptor: int | None = None
        self._spawned: subprocess.Popen[bytes] | None = None
        self._exit_code: int | None = None
        try:
            self._spawn() if config.spawn else self._fork(job, cores, read_files)
        except OSError:
            self.close()
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def _fork(self, job: LoadedJob | None, cores: CoreShare, read_files: list[int]) -> None:
        stdout, stderr, reports = self._far_ends

        def live() -> None:
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            processes.close(stdout, stderr)
            detach.unshare_positions(read_files)
            channel = Channel(reports, self._reports_path, self._far_commands)
            entry.prepare(self.folder, channel)
            entry.work(self._config, job, pipes.read_message(channel.commands), channel, cores)

        own = meter.read(os.getpid())
        self.inherited = own.anonymous if own else 0
        self._started(os.fork() or _be_child(live))

    def _started(self, pid: int) -> None:
        self.pid = pid
        self.exit_descriptor = processes.exit_descriptor(self.pid)
        # We keep the far ends open too: a pipe with no writer is always readable, and we would spin on it.
        processes.keep_from_forks(*self._far_ends, self._far_commands, *filter(None, [self.exit_descriptor]))

    def _spawn(self) -> None:
        stdout, stderr, reports = self._far_ends
        self._spawned = start_python(
            entry.__name__,
            "spawned",
            self.folder,
            self._reports_path,
            passed=[reports],
            detached=False,
            stdin=self._far_commands,
            stdout=stdout,
            stderr=stderr,
        )
        self._started(self._spawned.pid)
        processes.contain(self.pid)  # It starts nothing before it has its config.
        self.commands.add(self._config)
        self.commands.flush()

    def give(self, spec: RunSpec) -> None:
        self.threads = spec.threads
        self.commands.add(spec)
        self.commands.flush()
        processes.send_continue([self.pid])  # Something may have stopped it while it was a spare.

    def exit_code(self) -> int | None:
        """Reaps the worker if it has ended."""
        if self._spawned:
            return self._spawned.poll()
        if self._exit_code is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            self._exit_code = os.waitstatus_to_exitcode(status) if ended else None
        return self._exit_code

    def kill(self) -> None:
        """For one that waits for a spec, and so has no descendants."""
        processes.send_signal([self.pid], processes.KILL)
        if self._spawned:
            self._spawned.wait()
        else:
            os.waitpid(self.pid, 0)
        self.close()

    def close(self) -> None:
        processes.release(self.pid)
        processes.close(*self.pipes, *self._far_ends, self._commands, self._far_commands, self.exit_descriptor)
