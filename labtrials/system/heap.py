"""Giving the free pages in the supervisor's heap back to Linux.

They would slow every fork, and hide the growth of a trial that fills them.
"""

import mmap
from ctypes import Structure, c_int, c_size_t, c_ssize_t, c_void_p

from labtrials.system import libc

_BLOCK = 1 << 20


class _MallocInfo(Structure):
    _fields_ = (("other", c_size_t * 8), ("free_bytes", c_size_t), ("top", c_size_t))


_malloc = libc.function("malloc", c_void_p, c_size_t)
_free = libc.function("free", None, c_void_p)
_trim = libc.function("malloc_trim", c_int, c_size_t)
_info = libc.function("mallinfo2", _MallocInfo)
_main_heap_end = libc.function("sbrk", c_void_p, c_ssize_t)


def release_free_pages() -> None:
    if _trim:
        if _info and not _uses_main_arena():
            _release_own_arena()
        _trim(0)


def _uses_main_arena() -> bool:
    """After one failed allocation, glibc moves a thread to another arena for good."""
    probe = _malloc(_BLOCK // 16)
    _free(probe)
    return not probe or probe < _main_heap_end(0)


def _release_own_arena() -> None:
    """malloc_trim leaves the end of any arena but the main one, up to 64 MB. Claiming all that is free reaches it."""
    blocks = [_malloc(_BLOCK) for _ in range(_info().free_bytes // _BLOCK)]
    for block in filter(None, blocks):
        libc.madvise(block + -block % mmap.PAGESIZE, _BLOCK - mmap.PAGESIZE, mmap.MADV_DONTNEED)
        _free(block)
