"""What a run has asked of the disk: the files that it read, those that it did not find, and the folders it listed."""

import os
from collections.abc import Collection

MOST_REPORTED = 3000
_OF_THE_SYSTEM = tuple(f"/{name}/" for name in ("dev", "etc", "usr", "lib"))
_stat = os.stat  # As it is before a run wraps it.


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = _stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class Reads:
    def __init__(self, root: str) -> None:
        self._root = root
        self.versions: dict[str, tuple[int, int] | None] = {}
        """Of each file that it has read before writing it, as it was then."""
        self.missed: set[str] = set()
        self.listed: set[str] = set()
        self.listed_by_name: set[str] = set()
        """With `os.listdir`, so that no pattern in its code says which files it wants."""

    def _is_data(self, path: str) -> bool:
        """The system's files are not, nor the settings and caches that libraries keep in hidden folders."""
        is_at_home = self._root != os.sep and path.startswith(os.path.join(self._root, ""))
        is_hidden_or_the_systems = f"{os.sep}." in path or path.startswith(_OF_THE_SYSTEM)
        return not path.endswith((".py", ".pyc")) and (is_at_home or not is_hidden_or_the_systems)

    def add(self, path: str) -> None:
        if (path in self.versions or len(self.versions) < MOST_REPORTED) and self._is_data(path):
            self.versions[path] = _version(path)
            if self.versions[path] is None:
                del self.versions[path]
                self.miss(path)

    def add_code(self, path: str) -> None:
        """A script's module. Those of the run itself are left out, since the sweep's fingerprint has them."""
        self.versions.setdefault(path, _version(path))

    def miss(self, path: str) -> None:
        if len(self.missed) < MOST_REPORTED and self._is_data(path):
            self.missed.add(path)

    def is_outdated(self, path: str) -> bool:
        return path in self.versions and self.versions[path] != _version(path)

    def still_missing(self, texts: Collection[str]) -> list[str]:
        """Those that its own code names. Libraries look for many files that nobody means to make."""
        names = {os.path.basename(text) for text in texts} if self.missed else ()
        return sorted(path for path in self.missed if os.path.basename(path) in names and _version(path) is None)

    def patterns(self, read: Collection[str]) -> list[str]:
        """For the kinds of file that it has found in its working directory and read."""
        if self._root not in self.listed_by_name:
            return []
        endings = {os.path.splitext(path)[1] for path in read if os.path.dirname(path) == self._root}
        return [f"*{ending}" for ending in sorted(endings) if ending]
