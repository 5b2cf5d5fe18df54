"""Naming, writing and removing files."""

import contextlib
import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
import urllib.parse
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

_LONGEST_NAME = 150
# A socket's path has at most 104 bytes. A trial's folders take some 20 of them, and multiprocessing's 32.
_LONGEST_SCRATCH = 40
_WORD = re.compile(r"""[^\s"'=<>|;&,()\[\]{}\0]{1,400}""")
_LIKE_A_PATH = re.compile(r"\w\.[A-Za-z]\w{0,9}$|\w[/\\]|[/\\]\w")
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def file_name(name: str) -> str:
    """One harmless path component for any name."""
    quoted = urllib.parse.quote(name, safe="", errors="surrogatepass").replace(".", "%2E")
    if os.name == "nt" and _DEVICES.fullmatch(quoted):
        return f"%{ord(quoted[0]):02X}{quoted[1:]}"
    if len(quoted) > _LONGEST_NAME:
        return f"{quoted[:100]}~{hashlib.sha256(quoted.encode()).hexdigest()[:32]}"
    return quoted


def is_whole(component: str) -> bool:
    """Whether a result of `file_name` has all of its name."""
    return not re.fullmatch(r".{100}~[0-9a-f]{32}", component)


def short_path(path: str) -> str:
    """Relative to the working directory if it lies in that, so that it still holds when the project is moved."""
    here = os.path.realpath(os.getcwd()) if os.name == "nt" else os.getcwd()  # Elsewhere it has no links.
    return path.removeprefix(os.path.join(here, ""))


def paths_in(texts: Iterable[str]) -> Iterator[str]:
    """The words that look like paths, as in a command line."""
    words = (word for text in texts for word in _WORD.findall(text[:100_000]))
    return iter(dict.fromkeys(word for word in words if _LIKE_A_PATH.search(word) and "://" not in word))


def in_another_case(path: Path) -> str | None:
    """The name of the file that `path` would open, on a file system that ignores case, if that is another."""
    names = os.listdir(path.parent) if os.path.exists(path) else [path.name]
    return None if path.name in names else next((each for each in names if each.lower() == path.name.lower()), None)


def write_atomically(path: Path, write: Callable[[Path], T]) -> T:
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        returned = write(partial)
        os.replace(partial, path)
        return returned
    finally:
        partial.unlink(missing_ok=True)


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # A running sweep has just removed it.
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):  # The trial made part of it read-only.
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(OSError, NotImplementedError):
                    os.chmod(path, 0o700, follow_symlinks=False)
        shutil.rmtree(folder, ignore_errors=True)


def _place() -> str:
    """A process's number means something only on its own machine, and in its own container."""
    container = (
        os.stat("/proc/self/ns/pid").st_ino if sys.platform == "linux" and os.path.exists("/proc/self/ns") else 0
    )
    return hashlib.sha256(f"{platform.node()}/{container}".encode()).hexdigest()[:8]


def is_ours(path: Path) -> bool:
    """Whether it belongs to this user, and is no link. Windows has no such owner, and keeps users' folders apart."""
    try:
        return not path.is_symlink() and (not hasattr(os, "getuid") or path.stat().st_uid == os.getuid())
    except OSError:
        return False


def owner_name() -> str:
    """For a folder that is to go with this process."""
    return f"{_place()}-{os.getpid()}"


def has_ended(owner: str) -> bool:
    """Whether the text begins with the `owner_name` of a process here that has ended."""
    place, _, rest = owner.partition("-")
    pid = rest.partition("-")[0]
    return place == _place() and pid.isdigit() and not psutil.pid_exists(int(pid))


def remove_those_of_the_dead(parent: str, prefix: str) -> None:
    """The folders whose names go on with the `owner_name` of a process that has ended."""
    for folder in Path(parent).glob(f"{prefix}*"):
        if has_ended(folder.name.removeprefix(prefix)) and not folder.is_symlink():
            shutil.rmtree(folder, ignore_errors=True)


def make_scratch() -> str:
    """A folder in TMPDIR. If that path is too long for a socket beneath it, a short link to the folder."""
    folder = tempfile.mkdtemp(prefix="labtrials-")
    if os.name == "posix" and len(os.fsencode(folder)) > _LONGEST_SCRATCH:
        with contextlib.suppress(OSError):
            os.symlink(folder, link := f"/tmp/labtrials-{uuid.uuid4().hex[:12]}")
            return link
    return folder


def remove_scratch(scratch: str) -> None:
    remove_folder(os.path.realpath(scratch))
    with contextlib.suppress(OSError):
        os.unlink(scratch)
