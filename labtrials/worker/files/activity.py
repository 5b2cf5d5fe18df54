"""What a run has done with files, and the two reports that follow: what may have clashed, and what it used."""

import itertools
import os
import re
import tempfile
from collections.abc import Collection

from labtrials.core.messages import FileUse, RunSpec, Suspects
from labtrials.integrations import registry
from labtrials.system.files import paths_in, short_path
from labtrials.worker.files import changes
from labtrials.worker.files.copies import Copies
from labtrials.worker.files.journal import APPENDED, Journal
from labtrials.worker.files.reads import MOST_REPORTED, Reads

_MOST_NAMED = 200
_READ_THROUGH_PYTHON = (
    *(".pt", ".pth", ".ckpt", ".h5", ".hdf5", ".pkl", ".pickle", ".joblib", ".npy", ".npz"),
    *(".png", ".jpg", ".svg", ".pdf", ".html", ".yaml", ".yml"),
    *(library.model_suffix for library in registry.ALL if library.model_suffix),
)
"""No C library opens these behind our back. Of other kinds one may, if Python has not read them."""


def _is_spelt_out(path: str, words: Collection[str]) -> bool:
    """Whether the code has its name as a constant. A folder above it that has digits may still be a trial's own."""
    folder, name = os.path.split(path)
    return path in map(os.path.normpath, words) or (
        name in map(os.path.basename, words) and not re.search(r"\d", folder)
    )


class Activity:
    def __init__(self, spec: RunSpec, journal: str, texts: Collection[str]) -> None:
        """`texts` are the strings in the run's code and variables."""
        self._spec, self._texts = spec, texts
        self.root, self.temporary = os.path.realpath(os.getcwd()), os.path.realpath(tempfile.gettempdir())
        self.journal = Journal(journal, os.path.dirname(spec.files), f"{os.getpid()}")
        self.copies = Copies(self.journal, self.temporary, self.root)
        self.store = os.path.realpath(os.path.join(spec.files, os.pardir, os.pardir))
        self.reads = Reads(self.root)
        self.written: dict[str, None] = {}
        self.unguarded: set[str] = set()
        """Those that it has written in place, or may have read from another run."""
        self.exposed: dict[str, None] = {}
        """Those that it had from a run beside it, and would not have had in a loop."""

    def suspects(
        self, own_folders: Collection[str], open_in_the_notebook: Collection[str], read_its_number: bool
    ) -> Suspects:
        """The files through which another run may have spoiled this one, or this one another."""
        words = list(itertools.islice(paths_in(self._texts), _MOST_NAMED))
        named = [os.path.join(self.root, word) for word in words]
        skipped = {self.temporary, self.store, *own_folders} - {self.root}
        changed = changes.changed_since(self.journal.began, self.root, named, skipped, self.reads.versions)
        known = self.journal.known_paths() if changed else set()
        unexplained = [path for path in changed if known.isdisjoint((path, path + APPENDED))]
        appended = {word for text in self._texts for word in re.findall(r">>\s*[\"']?([^\s\"';&|]+)", text)}
        written = {
            path
            for path in (*unexplained, *self.unguarded)
            if os.path.basename(path) not in map(os.path.basename, appended) and path not in open_in_the_notebook
        }
        exposed = [*self.exposed] + [
            path
            for path, copy in self.copies.contested()
            if copy.met_a_child or not (copy.was_read or path.endswith(_READ_THROUGH_PYTHON))
        ]
        written_here = [*map(short_path, sorted(written)[:_MOST_NAMED])]
        return Suspects(
            self._spec.run,
            tuple(written_here),
            tuple(map(short_path, exposed[:_MOST_NAMED])),
            tuple(path for path in written_here if _is_spelt_out(path, words)),
            read_its_number,
        )

    def use(self, own_folders: Collection[str]) -> FileUse:
        read = [path for path in self.reads.versions if path not in self.written]
        caches = [path for path, copy in self.copies.by_path.items() if copy.was_read and path in self.reads.missed]
        written = itertools.islice([*own_folders, *self.written], MOST_REPORTED)
        sought = (*map(short_path, self.reads.still_missing(self._texts)), *self.reads.patterns(read))
        return FileUse(tuple(map(short_path, read + caches)), tuple(map(short_path, written)), sought)
