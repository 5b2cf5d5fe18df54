"""What runs tell each other of their files, and the changes that are noticed without being told."""

import os
import time

import pytest

from labtrials.worker.files import changes
from labtrials.worker.files.journal import Journal

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("path", ["model.pt", 'a "quoted"\\name', "two\nlines", "caf\udce9"])
def test_only_another_runs_later_write_takes_a_name_over(path):
    other = Journal("journal", "sweep", "1")
    other.add(path)
    ours = Journal("journal", "sweep", "2")
    ours.add(path)
    assert not ours.was_taken_over(path)
    other.add(path)
    assert ours.was_taken_over(path) and ours.was_taken_by_its_sweep(path)


def test_another_sweep_explains_only_what_it_writes_meanwhile():
    earlier, foreign = Journal("journal", "ours", "1"), Journal("journal", "theirs", "2")
    earlier.add("ours before")
    foreign.add("theirs before")
    ours = Journal("journal", "ours", "3")
    foreign.add("theirs now")
    assert ours.known_paths() - {""} == {"ours before", "theirs now"}
    assert ours.was_taken_over("theirs now") and not ours.was_taken_by_its_sweep("theirs now")


def test_half_a_line_from_a_killed_run_costs_a_later_run_nothing(tmp_path):
    (tmp_path / "journal").write_text('["sweep", "1", "mod')
    ours, other = Journal("journal", "sweep", "2"), Journal("journal", "sweep", "3")
    other.add("model.pt")
    assert ours.was_taken_over("model.pt") and "model.pt" in ours.known_paths()


@pytest.fixture
def changed(tmp_path, monkeypatch):
    """Writes the files, and gives the names of those that are noticed."""
    monkeypatch.setattr(changes, "_LONGEST_LOOK", 60)  # Else a busy machine would cut the look short.
    began = time.time_ns() - 10**10
    (tmp_path / "train.csv").write_text("from before")
    os.utime("train.csv", ns=(began - 1, began - 1))
    (tmp_path / "empty.bin").touch()

    def write_and_look(names, read=()):
        for path in map(tmp_path.joinpath, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("new")
        skipped, read = [str(tmp_path / "store")], [str(tmp_path / name) for name in read]
        return sorted(map(os.path.relpath, changes.changed_since(began, str(tmp_path), (), skipped, read)))

    return write_and_look


def test_new_files_are_noticed_but_not_those_made_for_sharing(changed):
    shared = ["runs.db", "runs.db-wal", "train.log", "a.ipynb", ".cache/a.bin", "store/a.bin", "__pycache__/a"]
    libraries = ["env/pyvenv.cfg", "env/a.bin"]
    own = ["model.bin", "out/deep/model.bin", "store-2/model.bin"]
    assert changed(shared + libraries + own) == own


def test_a_log_counts_once_the_run_has_read_it(changed):
    assert changed(["train.log", "other.log"], read=["train.log"]) == ["train.log"]
