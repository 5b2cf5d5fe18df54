"""How messages travel over pipes. A sender may die at any byte, so nothing here waits for the rest."""

import contextlib
import os
import pickle
import select
import struct
import sys
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any

if sys.platform == "win32":
    from labtrials.system import windows

MESSAGE_LIMIT = 16_000_000

_LENGTH = struct.Struct("<Q")
_CHUNK = struct.Struct("<QH?")  # sending thread, length, whether it ends a message
_CHUNK_ROOM = getattr(select, "PIPE_BUF", 512) - _CHUNK.size
_READ_SIZE = 1 << 16


def pipe() -> tuple[int, int]:
    if sys.platform == "win32":
        return windows.pipe()
    return os.pipe()


def unblock(*descriptors: int) -> None:
    for descriptor in descriptors:
        if sys.platform == "win32":
            windows.unblock(descriptor)
        else:
            os.set_blocking(descriptor, False)


def write_some(descriptor: int, data: bytes | bytearray) -> int:
    """As much as a non-blocking pipe takes."""
    if sys.platform == "win32":
        return windows.write_some(descriptor, data)
    try:
        return os.write(descriptor, data)
    except BlockingIOError:
        return 0


def frame(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def read_available(descriptor: int) -> bytes | None:
    """What a non-blocking pipe holds: empty if nothing yet, None once every writer has closed it."""
    if sys.platform == "win32" and not windows.is_readable(descriptor):
        return b""
    try:
        return os.read(descriptor, _READ_SIZE) or None
    except BlockingIOError:
        return b""
    except OSError:
        return None


def read_message(descriptor: int) -> Any:
    """Blocks for one framed message, and reads no further."""

    def exactly(count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            if not (part := os.read(descriptor, count - len(data))):
                raise EOFError
            data += part
        return data

    return pickle.loads(exactly(*_LENGTH.unpack(exactly(_LENGTH.size))))


def wait_for(readable: Collection[int], timeout: float, writable: Collection[int] = ()) -> Collection[int]:
    """The descriptors that are worth trying now."""
    if sys.platform == "win32":  # Pipes cannot be waited on there.
        deadline, nap = time.monotonic() + (min(timeout, 0.001) if writable else timeout), 0.0005
        while not (ready := [*filter(windows.is_readable, readable)]) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(nap := min(2 * nap, 0.01), left))
        return [*ready, *writable]
    poller = select.poll()
    for descriptors, event in ((readable, select.POLLIN), (writable, select.POLLOUT)):
        for descriptor in descriptors:
            poller.register(descriptor, event)
    return [descriptor for descriptor, _ in poller.poll(max(timeout, 0) * 1000)]


class FrameWriter:
    """For a non-blocking pipe. What it does not take now waits for the next `flush`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.unsent = bytearray()

    def add(self, message: object) -> None:
        self.unsent += frame(message)

    def flush(self) -> None:
        try:
            del self.unsent[: write_some(self._descriptor, self.unsent) if self.unsent else 0]
        except OSError:  # The reader is gone, which its own pipe will show.
            self.unsent.clear()

    @property
    def waiting(self) -> list[int]:
        """For `wait_for`."""
        return [self._descriptor] if self.unsent else []


class FrameReader:
    """For a pipe with one writer."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                return
            body = self._buffer[_LENGTH.size : end]
            del self._buffer[:end]
            yield pickle.loads(body)


def write_chunked(descriptor: int, body: bytes) -> None:
    """For a pipe that a trial's threads and forked children all write to: each chunk is written atomically."""
    sender = threading.get_native_id()
    for start in range(0, len(body), _CHUNK_ROOM):
        part = body[start : start + _CHUNK_ROOM]
        os.write(descriptor, _CHUNK.pack(sender, len(part), start + _CHUNK_ROOM >= len(body)) + part)


class ChunkReader:
    def __init__(self) -> None:
        self._rest = b""
        self._begun: dict[int, bytearray] = {}

    def feed(self, data: bytes) -> list[Any]:
        data, position, messages = self._rest + data, 0, []
        while len(data) - position >= _CHUNK.size:
            sender, length, last = _CHUNK.unpack_from(data, position)
            end = position + _CHUNK.size + length
            if length > _CHUNK_ROOM:  # Not ours: the trial wrote to the wrong descriptor.
                position = len(data)
                break
            if end > len(data):
                break
            body: bytes | bytearray = data[end - length : end]
            position = end
            if not last:
                begun = self._begun.setdefault(sender, bytearray())
                begun += body if len(begun) < MESSAGE_LIMIT else b""
                continue
            if sender in self._begun:
                body = self._begun.pop(sender) + body
            with contextlib.suppress(Exception):  # A damaged pickle can raise anything.
                messages.append(pickle.loads(body))
        self._rest = data[position:]
        return messages
