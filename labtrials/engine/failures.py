"""Classifies how a worker ended, as a status and an error that says what to try."""

import re
import signal
from dataclasses import dataclass
from typing import Any

from labtrials.core.jobs import Limits
from labtrials.core.messages import Displacement, Ended
from labtrials.core.resuming import got_further
from labtrials.core.trials import OUT_OF_GPU_MEMORY, WORKER_LOST, Status, TrialRecord
from labtrials.core.units import format_duration, format_params, format_size

_SIGNAL_CAUSES = {
    "SIGSEGV": "Native code touched memory that is not its own, or the stack overflowed.",
    "SIGBUS": "A mapped file shrank, or /dev/shm is full.",
    "SIGABRT": "A native library gave up. The trial's output may say why.",
    "SIGILL": "A library was built for another processor.",
    "SIGKILL": "Something outside ended it, perhaps a memory watchdog such as earlyoom.",
}
_WINDOWS_CRASHES = {0xC0000005: "SIGSEGV", 0xC00000FD: "SIGSEGV", 0xC000001D: "SIGILL", 0xC0000409: "SIGABRT"}
_MOST_LOSSES = 3
_ON_A_GPU = re.compile("CUDA|cuda|CUBLAS|CUDNN|GPU|HIP|ResourceExhausted|RESOURCE_EXHAUSTED|OutOfMemoryError")
_CONSTANT = re.compile(r"^(\w+) *= *\d+ *(?:#.*)?$", re.MULTILINE)
_BATCH_SIZE = re.compile(r".*batch(_?size)?", re.IGNORECASE)
_OUR_FRAMES = re.compile(r'  File "[^"\n]*labtrials.sources.(?:cells.job|source|function)\.py".*\n(?:  .*\n?)*')


@dataclass(frozen=True)
class Failure:
    status: Status
    error: str | None = None
    cause: str | None = None
    displaced: Displacement | None = None


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def how_it_died(ended: Ended) -> str:
    """Returns a clause, starting with "it", that says what ended a worker."""
    if ended.verdict in ("cap", "machine", "system", "evicted"):
        return "it ran out of memory"
    if ended.verdict:
        return {"timeout": "it ran out of time", "stalled": "it stalled"}.get(ended.verdict, "it was stopped")
    code = ended.exit_code or 0
    if code in _WINDOWS_CRASHES:
        return f"it died by exception 0x{code:X}, Windows' {_WINDOWS_CRASHES[code]}"
    return f"it died by {_signal_name(-code)}" if code < 0 else f"it exited with code {code}"


def _losses_in_a_row(record: TrialRecord) -> int:
    """With the run that has just been lost. A long trial may outlast many of a cluster's jobs, and get on in each."""
    count = 1
    for end in range(len(record.runs), 1, -1):
        if got_further(record.runs[:end]):
            break
        count += record.runs[end - 2].displaced == "lost"
    return count


class FailureClassifier:
    def __init__(self, limits: Limits, shrinks: bool, magic: bool, code: str = "") -> None:
        self._limits = limits
        self._shrinks = shrinks
        self._magic = magic
        self._code = code

    def _option(self, name: str, value: str = "") -> str:
        """Spells an option as the user would write it, for the magic or for a function."""
        if self._magic:
            return f"--{name.replace('_', '-')} {value}".strip()
        return f"{name}={value!r}" if value else f"{name}="

    def failure(self, record: TrialRecord, ended: Ended, trial: str, shown: dict[str, Any]) -> Failure | None:
        """Returns None if the code ran to its end. `trial` is what to call the run, and `shown` has its parameters."""
        result = ended.result
        params = f" ({format_params(shown)})" if shown else ""
        if result is None:
            return self._without_a_result(record, ended, trial, params)
        if result.kind == "returned":
            return None
        if result.kind == "pruned":
            return Failure("pruned")
        if result.kind == "raised":
            headline = f"{trial} failed{params}: {result.summary}"
            return Failure("failed", f"{headline}\n\n{result.traceback}".strip(), result.cause)
        if result.kind == "exited":
            headline = f"{trial} called sys.exit{params}: {result.summary}. Return a score, or raise an error."
            return Failure("crashed", f"{headline}\n\n{result.traceback}", result.cause)
        cause = OUT_OF_GPU_MEMORY if ended.gpu_cap and _ON_A_GPU.search(result.summary) else "out of memory"
        return Failure("oom", f"{trial} {self._out_of_memory(record, ended, params)}", cause)

    def _without_a_result(self, record: TrialRecord, ended: Ended, trial: str, params: str) -> Failure:
        """Classifies a worker that was ended, or died, before it could send a result."""
        stacks = _OUR_FRAMES.sub("", ended.stacks).strip()
        if ended.verdict in ("cap", "machine", "system"):
            return Failure("oom", f"{trial} {self._out_of_memory(record, ended, params)}", "out of memory")
        if ended.verdict == "timeout":
            limit = format_duration(self._limits.trial_timeout or 0)
            headline = f"{trial} ran past its limit of {limit}{params}. Raise {self._option('trial_timeout')}"
            return Failure("timeout", f"{headline} if it needs longer. It was here:\n\n{stacks}", "timeout")
        if ended.verdict == "stalled":
            headline = (
                f"{trial} stalled{params}: for {format_duration(self._limits.stall or 0)} it used no CPU, did no I/O "
                f"and logged nothing. Look for a deadlock below, or raise {self._option('stall')} if it has to wait."
            )
            return Failure("stalled", f"{headline}\n\n{stacks}", "stalled")
        if ended.verdict == "lost" and _losses_in_a_row(record) >= _MOST_LOSSES:
            headline = f"{trial} crashed{params}: each Dask worker that ran it was lost. Their logs may say why."
            return Failure("crashed", headline, WORKER_LOST)
        if ended.verdict == "cancelled":
            return Failure("cancelled")
        if ended.verdict in ("evicted", "refused", "lost", "clashed"):
            return Failure("cancelled", displaced=ended.verdict)
        death = how_it_died(ended)
        reason = next((text for name, text in _SIGNAL_CAUSES.items() if name in death), "Its output may say why.")
        error = f"{trial} crashed{params}: {death}. {reason} The kernel is unharmed.\n\n{stacks}"
        return Failure("crashed", error.strip(), death.removeprefix("it "))

    def _way_to_use_less(self, record: TrialRecord) -> str:
        """Suggests how to use less memory. It names a batch size only if this trial has one."""
        if not self._shrinks:
            sizes = [name for name, value in record.params.items() if type(value) is int and value > 1]
            constants = _CONSTANT.findall(self._code) if self._magic else []
            for name in (*sizes, *constants):
                if _BATCH_SIZE.fullmatch(name):
                    return f"add {self._option('shrink', name)}"
            written = re.search(r"\b(\w*batch_size) *= *\d", self._code)
            if written:
                return f"lower {written[1]}"
        return "use a smaller model or less data at once"

    def _out_of_memory(self, record: TrialRecord, ended: Ended, params: str) -> str:
        amounts = format_size(ended.peak) + (f" against a cap of {format_size(ended.cap)}" if ended.cap else "")
        remedy = self._way_to_use_less(record)
        if ended.result:
            reason = f"It raised {ended.result.summary:.300}. To make it fit, {remedy}."
        elif ended.verdict == "cap" and self._limits.memory:
            reason = f"Raise {self._option('memory')}, or {remedy}."
        elif ended.verdict == "system":
            reason = f"The system refused it more, or killed it. Free some memory, or {remedy}."
        else:
            reason = f"The machine has no more to give. Free some memory, or {remedy}."
        leak = f"\nIts memory was growing: {record.run.leak}" if record.run.leak else ""
        trace = f"\n\n{ended.result.traceback}" if ended.result else ""
        return f"ran out of memory: {amounts}{params}. {reason}{leak}{trace}"
