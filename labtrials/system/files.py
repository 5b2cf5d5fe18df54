"""Naming, writing and removing files."""

import contextlib
import hashlib
import os
import shutil
import urllib.parse
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_LONGEST_NAME = 150


def file_name(name: str) -> str:
    """One harmless path component for any name."""
    quoted = urllib.parse.quote(name, safe="", errors="surrogatepass").replace(".", "%2E")
    if len(quoted) > _LONGEST_NAME:
        return f"{quoted[:100]}~{hashlib.sha256(quoted.encode()).hexdigest()[:32]}"
    return quoted


def write_atomically(path: Path, write: Callable[[Path], T]) -> T:
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        returned = write(partial)
        os.replace(partial, path)
        return returned
    finally:
        partial.unlink(missing_ok=True)


def remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):  # The trial made part of it read-only.
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(OSError, NotImplementedError):
                    os.chmod(path, 0o700, follow_symlinks=False)
        shutil.rmtree(folder, ignore_errors=True)
