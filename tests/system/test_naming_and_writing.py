"""Files get harmless names, are replaced whole, and are removed only when they are ours."""

import os
import socket
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labtrials.system import files

pytestmark = pytest.mark.quick


@given(st.lists(st.sampled_from([*"aA./\\ ~+\0\né模\udc80", "%41", "%"]), min_size=1, max_size=8).map("".join))
def test_a_name_can_be_read_back_from_its_file(name):
    """The list of a store's sweeps is made so."""
    assert urllib.parse.unquote(files.file_name(name), errors="surrogatepass") == name


@pytest.mark.parametrize("stem", ["a" * 300, "模型" * 100])
def test_long_names_that_differ_only_at_the_end_get_files_of_their_own(stem):
    for ending in "12":
        Path(files.file_name(stem + ending)).mkdir()
    assert len(os.listdir()) == 2


def test_a_reader_sees_the_old_file_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "model.keras"
    path.write_text("old")

    def save(partial):
        assert partial.suffix == ".keras"  # Savers choose their format by it.
        partial.write_text("new")
        return path.read_text()

    assert files.write_atomically(path, save) == "old"
    assert path.read_text() == "new" and os.listdir() == [path.name]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_save_that_fails_halfway_leaves_the_old_file_and_no_other(tmp_path, error):
    path = tmp_path / "report.html"
    path.write_text("old")

    def save(partial):
        partial.write_text("ne")
        raise error

    with pytest.raises(error):
        files.write_atomically(path, save)
    assert path.read_text() == "old" and os.listdir() == [path.name]


def test_only_a_path_inside_the_working_directory_is_shortened():
    here = os.getcwd()
    assert files.short_path(f"{here}/data/train.csv") == "data/train.csv"
    assert files.short_path(f"{here}-old/train.csv") == f"{here}-old/train.csv"


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("python train.py --out=runs/a.json > 'log.txt'", ["train.py", "runs/a.json", "log.txt"]),
        ("cat a.csv a.csv|sort>>../b", ["a.csv", "../b"]),
        ("https://example.org/data.csv", []),
        ("lr 0.001, version 1.2.3. Done.", []),
    ],
)
def test_the_paths_in_a_command_line_are_found(text, paths):
    assert list(files.paths_in([text])) == paths


def test_a_read_only_folder_is_removed_but_not_what_it_links_to(tmp_path):
    data, inner = tmp_path / "data", tmp_path / "trial/locked"
    data.mkdir(0o750)
    (data / "train.csv").write_text("precious")
    inner.mkdir(parents=True)
    (inner / "link").symlink_to(data)
    inner.chmod(0o500)
    files.remove_folder(str(inner.parent))
    assert os.listdir() == ["data"] and os.listdir(data) == ["train.csv"] and data.stat().st_mode & 0o777 == 0o750


def test_only_the_folders_of_this_machines_dead_processes_are_cleared(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        ended.wait()
    place = files.owner_name().partition("-")[0]
    kept = {f"run-{files.owner_name()}-x", f"run-elsewhere-{ended.pid}-x", f"other-{place}-{ended.pid}-x"}
    for name in (*kept, f"run-{place}-{ended.pid}-x"):
        (tmp_path / name).mkdir()
    files.remove_those_of_the_dead(str(tmp_path), "run-")
    assert set(os.listdir()) == kept


def test_a_socket_fits_in_the_scratch_folder_of_a_long_tmpdir(tmp_path, monkeypatch):
    long = tmp_path / ("t" * 120)
    long.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    scratch = files.make_scratch()
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(os.path.join(scratch, "s" * 52))
    finally:
        files.remove_scratch(scratch)
    assert not os.path.lexists(scratch) and os.listdir(long) == []
