"""Keeping CPython's stack of frames from slowing a trial down."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_ROOM_IN_WORDS = 1 << 15


def with_room_for_frames(function: Callable[[], T]) -> T:
    """CPython keeps frames in 16 kB chunks, and maps and unmaps one at every call that crosses a chunk's end.

    A hot call at such a depth is many times slower. This function's oversized frame gets a chunk of twice its size,
    and the rest of that holds the frames of all that it calls.
    """
    return function()


with_room_for_frames.__code__ = with_room_for_frames.__code__.replace(co_stacksize=_ROOM_IN_WORDS)
