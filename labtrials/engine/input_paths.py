"""Finds the files and folders that the strings in a sweep's code and variables name.

A worker cannot report what C code and child processes open, so these paths are the only sign of such inputs.
"""

import glob
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator

from labtrials.system.files import paths_in, short_path
from labtrials.system.modules import is_library_file

NO_DATA = re.compile(r"\.(ipynb|pyc|log|lock)$|-(shm|journal)$|^\.|^__pycache__$|^events\.out\.tfevents")
"""Matches the names of files and folders that change without being a trial's data."""
_SYSTEM_FOLDER = re.compile(r"/(dev|proc|sys|etc|bin|usr/(bin|lib|local|share))/")
_SCRIPTS = (".py", ".sh", ".R", ".jl", ".yaml", ".yml", ".toml")
_LONGEST_SCRIPT = 1_000_000
_LONGEST_PATH = 1000
_MOST_TEXTS_PARSED = 500
_MOST_MATCHES = 2000


def _real_folder(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


def is_a_place_for_data(path: str) -> bool:
    """Returns whether a path may hold a sweep's data, unlike those of the system, of libraries and of the store."""
    full = _real_folder(path)
    if os.path.isdir(path):
        # A string such as "." or "/tmp" names a folder without meaning all that is in it.
        general = (os.getcwd(), tempfile.gettempdir(), os.path.expanduser("~"), sys.prefix)
        if any(_real_folder(folder).startswith(full) for folder in general):
            return False
    if _SYSTEM_FOLDER.match(full) or is_library_file(full) or full.startswith(os.path.join(sys.prefix, "bin", "")):
        return False
    return not NO_DATA.search(os.path.basename(path)) and ".labtrials" not in full


def _named_in_script(path: str) -> list[str]:
    """Returns a script's strings, and the paths that its imports would have if they lay beside it."""
    try:
        if not path.endswith(_SCRIPTS) or os.path.getsize(path) >= _LONGEST_SCRIPT:
            return []
        with open(path, errors="replace") as file:
            text = file.read()
        quoted = [content for _, content in re.findall(r"([\"'])(.{1,300}?)\1", text)]
        modules = re.findall(r"^\s*(?:from|import)\s+(\w+)", text, re.MULTILINE)
        siblings = [os.path.join(os.path.dirname(path), f"{name}.py") for name in modules]
        return [*quoted, *paths_in([text]), *siblings]
    except OSError:
        return []


def _pieced_together(texts: Collection[str]) -> Iterator[str]:
    """Yields the files that the pieces of an f-string such as f"fold_{k}.parquet" may name."""
    endings = tuple(text for text in texts if re.fullmatch(r"[\w-]*\.[A-Za-z]\w{1,9}", text) and text[0] in "._-")
    if not endings:
        return
    for start in texts:
        if 2 < len(start) < 200 and not re.search(r"\s", start):
            yield from (path for path in glob.glob(f"{glob.escape(start)}*") if path.endswith(endings))


def _candidates(texts: Iterable[str]) -> list[str]:
    """Returns what may be a path: whole strings, their parts, f-strings and the modules of `python -m`."""
    usable = [text for text in dict.fromkeys(texts) if text.strip() and "\0" not in text]
    whole = [text for text in usable if len(text) < _LONGEST_PATH]
    parsed = usable[:_MOST_TEXTS_PARSED]
    modules = [f"{name.replace('.', os.sep)}.py" for text in parsed for name in re.findall(r"-m\s+([\w.]+)", text)]
    return [*whole, *paths_in(parsed), *_pieced_together(parsed), *modules]


def _is_a_pattern(path: str) -> bool:
    if "*" not in path or path.startswith("/*"):
        return False
    return bool(re.search(r"\w", path)) and not re.search(r"\s", path)


def named_paths(texts: Iterable[str]) -> list[str]:
    """Returns the files, folders and patterns that these strings name, directly or through a script."""
    found: dict[str, None] = {}
    queue = _candidates(texts)
    for text in queue:
        path = os.path.expanduser(text.removeprefix("sqlite:///").removeprefix("file:"))
        matches = [path]
        if _is_a_pattern(path):
            matches = list(itertools.islice(glob.iglob(path, recursive=True), _MOST_MATCHES))
            # The pattern or its folder is watched too, so that a file which matches later is noticed.
            if 0 < len(matches) < _MOST_MATCHES and re.search(r"\.\w+$", path):
                found[short_path(os.path.abspath(path))] = None
            elif matches and "*" not in os.path.dirname(path):
                matches.append(os.path.dirname(path))
        for match in matches:
            if not os.path.exists(match) or not is_a_place_for_data(match):
                continue
            short = short_path(os.path.abspath(match))
            if short not in found:
                found[short] = None
                queue += _named_in_script(short)
    return list(found)
