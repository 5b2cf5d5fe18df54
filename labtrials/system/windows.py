"""What Windows does in its own way: Job Objects, pipes that cannot be polled, and stacks without a signal."""

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import msvcrt
import os
import signal
import subprocess
from ctypes import byref, c_size_t, c_uint64, c_void_p, sizeof
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR
from typing import Any

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_KILL_ON_JOB_CLOSE, _DIE_ON_UNHANDLED_EXCEPTION = 0x2000, 0x400
_PIPE_NOWAIT, _PIPE_SIZE, _PIECE = 1, 1 << 16, 4096
_MOST_MEMBERS = 4096


def _call(name: str, *arguments: Any, returns: Any = BOOL) -> Any:
    function = _kernel32[name]
    function.restype = returns
    if not (result := function(*arguments)):
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", c_uint64 * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", c_uint64 * 6), ("memory", c_size_t * 4))


class _ProcessIds(ctypes.Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("pids", c_size_t * _MOST_MEMBERS))


class Job:
    """A process and all that it starts, orphans too. Windows ends them when the job's only handle closes with us."""

    def __init__(self, pid: int) -> None:
        self._handle = HANDLE(_call("CreateJobObjectW", None, None, returns=HANDLE))
        limits = _ExtendedLimits()
        limits.basic.flags = _KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION  # Else a crash waits in a dialog.
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
        try:
            _call("SetInformationJobObject", self._handle, _EXTENDED_LIMITS, byref(limits), sizeof(limits))
            _call("AssignProcessToJobObject", self._handle, HANDLE(process))
        finally:
            _winapi.CloseHandle(process)

    def members(self) -> list[int]:
        found = _ProcessIds()
        with contextlib.suppress(OSError):  # There are more than fit, and those that fit are listed.
            _call("QueryInformationJobObject", self._handle, _PROCESS_ID_LIST, byref(found), sizeof(found), None)
        return found.pids[: found.listed]

    def kill(self) -> None:
        _call("TerminateJobObject", self._handle, 1)

    def close(self) -> None:
        _winapi.CloseHandle(self._handle.value)


def pipe() -> tuple[int, int]:
    """os.pipe's holds only 4 kB."""
    reading, writing = _winapi.CreatePipe(None, _PIPE_SIZE)
    return msvcrt.open_osfhandle(reading, os.O_RDONLY | os.O_NOINHERIT), msvcrt.open_osfhandle(writing, os.O_NOINHERIT)


def unblock(descriptor: int) -> None:
    _winapi.SetNamedPipeHandleState(msvcrt.get_osfhandle(descriptor), _PIPE_NOWAIT, None, None)


def is_readable(descriptor: int) -> bool:
    try:
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0])
    except OSError:  # Its writers are gone, which a read will show.
        return True


def write_some(descriptor: int, data: bytes | bytearray) -> int:
    """In pieces, since a write that does not fit whole writes nothing."""
    handle, written = msvcrt.get_osfhandle(descriptor), 0
    while written < len(data) and (count := _winapi.WriteFile(handle, bytes(data[written : written + _PIECE]))[0]):
        written += count
    return written


def hand_over(descriptors: list[int]) -> tuple[list[int], subprocess.STARTUPINFO]:
    """Their numbers in a new process, which `take_over` turns into descriptors again."""
    handles = [*map(msvcrt.get_osfhandle, descriptors)]
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    return handles, subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})


def take_over(handle: int) -> int:
    os.set_handle_inheritable(handle, False)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def _abort_event(pid: int) -> HANDLE:
    return HANDLE(_call("CreateEventW", None, False, False, LPCWSTR(f"labtrials-abort-{pid}"), returns=HANDLE))


def abort_on_request() -> None:
    """One of Windows' own threads raises SIGABRT, so faulthandler prints every stack, whoever has the GIL."""
    send, forever = ctypes.cdll.ucrtbase["raise"], DWORD(_winapi.INFINITE)
    _call(
        "RegisterWaitForSingleObject",
        byref(HANDLE()),
        _abort_event(os.getpid()),
        send,
        c_void_p(signal.SIGABRT),
        forever,
        0,
    )


def request_abort(pid: int) -> None:
    _call("SetEvent", event := _abort_event(pid))
    _winapi.CloseHandle(event.value)
