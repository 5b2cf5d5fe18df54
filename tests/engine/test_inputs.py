"""The files and modules that a trial reads are part of its data."""

import glob
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

import labtrials as lt
from labtrials.api.cli import main
from labtrials.core.messages import FileUse
from labtrials.engine import inputs
from labtrials.engine.inputs import with_use

X = {"x": lt.uniform(0, 0.1)}


def raw(path):
    """As C code opens a file."""
    return float(os.read(os.open(path, os.O_RDONLY), 99))


def from_a_database():
    return sqlite3.connect("data.db").execute("SELECT value FROM rows").fetchone()[0]


def from_a_script():
    return float(subprocess.check_output([sys.executable, "-S", "job.py"]))


def write(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    if path.endswith(".db"):
        (database := sqlite3.connect(path)).executescript(
            f"DROP TABLE IF EXISTS rows; CREATE TABLE rows AS SELECT {value} value"
        )
        database.close()
    else:
        Path(path).write_text(str(value))


FOLDER, PART = Path("data"), 7
READERS = {
    "computed name": ("computed_7", lambda: float(Path("computed_" + str(PART)).read_text())),
    "pandas": ("train.csv", lambda: float(pd.read_csv("train.csv", header=None).iloc[0, 0])),
    "C": ("train.parquet", lambda: raw("train.parquet")),
    "C, by a folder": ("data/7.bin", lambda: raw(FOLDER / f"{PART}.bin")),
    "C, by an f-string": ("fold_7.arrow", lambda: raw(f"fold_{PART}.arrow")),
    "SQLite": ("data.db", from_a_database),
    "child": ("numbers.txt", from_a_script),
}


@pytest.mark.parametrize("how", READERS)
def test_a_changed_file_starts_a_revision_and_a_touched_one_does_not(how, capsys):
    path, read = READERS[how]
    Path("job.py").write_text("print(open('numbers.txt').read())")

    def sweep(n):
        return lt.sweep(lambda x: read() + x, X, n=n, name="s", search="random")

    write(path, 1)
    first = sweep(2)
    os.utime(path, (5, 5))
    assert sweep(3).revision == 1
    write(path, 5)
    with pytest.raises(lt.SetupError, match=f"the file {path} changed"):
        first.more(1)
    assert int((second := sweep(3)).best.score) == 5 and second.revision == 2
    assert f"because the file {path} changed" in capsys.readouterr().out


def from_a_cache():
    if not os.path.exists("cache.txt"):
        Path("cache.txt").write_text("1")
    return float(Path("cache.txt").read_text())


FINDERS = {
    "in a folder": ("data/b.csv", lambda: sum(raw(path) for path in FOLDER.iterdir())),
    "by a pattern": ("b.csv", lambda: sum(map(raw, glob.glob("*.csv")))),
    "by a deep pattern": ("data/b.csv", lambda: sum(map(raw, glob.glob("./data/**/*.csv", recursive=True)))),
    "in a listing": ("b.csv", lambda: sum(float(Path(each).read_text()) for each in os.listdir() if "csv" in each)),
    "optional": ("b.csv", lambda: raw("b.csv") + 1 if os.path.exists("b.csv") else 1),
    "a cache": ("cache.txt", from_a_cache),
}


@pytest.mark.parametrize("how", FINDERS)
def test_a_file_that_is_added_right_after_a_sweep_starts_a_revision(how):
    path, read = FINDERS[how]

    def sweep(n):
        found = lt.sweep(lambda x: read() + x, X, n=n, name="s", search="random", workers=1)
        return found.revision, {int(trial.score) for trial in found.trials}

    write("a.csv", 1)
    write("data/a.csv", 1)
    assert sweep(1) == (1, {1})
    write("notes.md", 1)
    assert sweep(2) == (1, {1})
    write(path, 5)
    assert sweep(2) == (2, {5 if how == "a cache" else 6})
    os.remove(path)
    assert how in ("optional", "a cache") or sweep(2)[1] == {1}


def test_an_unnamed_sweep_does_not_go_on_with_a_changed_file():
    write("train.parquet", 1)
    sweep = lt.sweep(lambda x: raw("train.parquet") + x, X, n=1)
    sweep.more(1)
    write("train.parquet", 2)
    with pytest.raises(lt.SetupError, match=r"train\.parquet"):
        sweep.more(1)


@pytest.mark.filterwarnings("ignore:Trials run one at a time")
@pytest.mark.parametrize("workers", [1, 2])
def test_what_trials_write_starts_no_revision(workers):
    def train(x):
        if not os.path.exists("data/cache.txt"):
            Path("data/cache.txt").write_text("1")
        Path("best.pt").write_text(str(x))
        Path("results", f"{x}.txt").write_text(str(x))
        os.write(os.open("model.bin", os.O_WRONLY | os.O_CREAT), str(x).encode())
        return raw("data/cache.txt") + raw(FOLDER / "rows") + x

    for path in ("data/rows", "best.pt", "model.bin", "results/old.txt"):
        write(path, 1)
    for n in (3, 6, 9):
        assert lt.sweep(train, X, n=n, name="s", workers=workers, search="random").revision == 1
        write("best.pt", n)
    write("data/more rows", 1)
    os.utime("data/more rows", (5, 5))
    assert lt.sweep(train, X, n=1, name="s").revision == 2


def test_a_large_folder_goes_by_its_names_sizes_and_dates(monkeypatch):
    monkeypatch.setattr(inputs, "_MOST_LISTED", 5)
    for index in range(9):
        write(f"data/{index}.png", index)

    def revision():
        return lt.sweep(lambda x: len(os.listdir(FOLDER)) + x, X, n=1, name="s")._state.revision

    assert [(each.number, len(each.files)) for each in (revision(), revision())] == [(1, 1)] * 2
    write("data/3.png", 33)
    assert revision().number == 2


@pytest.mark.parametrize("isolation", ["fork", "clean", "spawn"])
def test_old_and_new_code_of_a_module_never_share_a_revision(new_kernel, tmp_path, isolation):
    (module := tmp_path / "mine.py").write_text("def f(x): return x\n")
    kernel = new_kernel()
    kernel.run("import mine, pathlib\nspace = {'x': lt.uniform(0, 1)}")
    edit = "lambda _: pathlib.Path('mine.py').write_text('def f(x): return x + 100')"
    sweep = f"s = lt.sweep(lambda x: mine.f(x), space, name='s', workers=1, search='random', isolation={isolation!r}"
    kernel.run(f"{sweep}, n=3, callback={edit})")
    assert "100" in module.read_text() and kernel.value("{t.score > 50 for t in s.trials}") == {False}
    kernel.run(f"{sweep}, n=4)")
    # A fork has the module as it was imported.
    expected = (1, {False}) if isolation == "fork" else (2, {True})
    assert kernel.value("s.revision, {t.score > 50 for t in s.trials}") == expected


def test_training_on_a_shared_dataset_changes_nothing_but_new_labels_do(kernel):
    kernel.run("import lightgbm as lgb, numpy as np\nX = np.random.rand(99, 3)\ndata = lgb.Dataset(X, X[:, 0])")
    kernel.run("%%trial s -n 1\nrate = lt.uniform(0.1, 1)\nlgb.train({'eta': rate}, data, 2).predict(X)[0]")
    kernel.run("lgb.train({}, data, 2)\ns.more(1)")
    assert kernel.value("[t.status for t in s.trials]") == ["ok", "ok"]
    assert "'data' changed" in kernel.fails("data.set_label(X[:, 1])\ns.more(1)")


def test_a_named_search_learns_nothing_from_another_folds_rows(capsys):
    search = lt.SearchCV(DecisionTreeClassifier(), {"ccp_alpha": lt.uniform(0, 0.3)}, n_iter=2, cv=2, name="s")
    cross_val_score(search, *load_iris(return_X_y=True), cv=2)
    assert "Starting revision 2" in (said := capsys.readouterr().out) and "Learning from" not in said


@pytest.mark.parametrize("name", ["work.ipynb", "train.py", "notes"])
def test_export_writes_only_the_formats_that_it_knows(name):
    lt.run(lambda: 1, name="s")
    Path(name).write_text("mine")
    assert main(["export", "s", name]) == 1 and Path(name).read_text() == "mine"


@pytest.mark.parametrize("order", [1, -1])
def test_a_checkpoint_is_no_cache_whichever_trial_ends_first(order):
    found_it_missing, wrote_over_it = FileUse(("best.h5",), ("best.h5",), ()), FileUse((), ("best.h5",), ())
    revision = lt.run(lambda: 0)._study.state.revision
    for use in [found_it_missing, wrote_over_it][::order]:
        revision = with_use(revision, use)
    assert (revision.outputs, revision.opened_files) == (("best.h5",), ())
