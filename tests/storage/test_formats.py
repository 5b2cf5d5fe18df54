"""What each release stored opens whole."""

import dataclasses
import os
import pickle
import pickletools
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import labtrials as lt
from labtrials.storage import codec
from labtrials.storage.store import Store
from labtrials.storage.tables import FORMAT

FIXTURES = Path(__file__).parents[1] / "stores"
each_format = pytest.mark.parametrize("version", range(1, FORMAT + 1))
same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the fixtures hold Python 3.11's bytecode")


def fixture(version):
    shutil.copytree(FIXTURES / f"format-{version}", ".labtrials")


def query(name, statement):
    connection = sqlite3.connect(f".labtrials/{name}/sweep.sqlite")
    with connection:
        rows = connection.execute(statement).fetchall()
    connection.close()
    return rows


def migrate(name):
    (store := Store(".labtrials", name)).claim()
    store.release()


def facts(name, revision=None):
    names = "number params status score value metrics peak_memory duration pid seed output error attempts leak code"
    return [[getattr(trial, each) for each in names.split()] for trial in lt.load(name, revision=revision).trials]


def check_the_example():
    sweep = lt.load("example")
    assert (sweep.revision, lt.load("example", revision=1).best.score) == (2, 0)
    assert [trial.status for trial in sweep.trials] == ["ok", "ok", "failed", "ok"]
    best = sweep.best
    assert best.params == {"shape": (2, 3), "act": "abs", "rate": 0.5, "size": 4}
    assert (best.score, best.load("weights")) == (1.5, [1, 2])
    assert best.output == "labtrials: out of memory; again with size=4\ngröße 4\n"
    assert best.metrics["loss"][:2] == [(0, 1.0), (1, 0.5)]
    assert [attempt.params["size"] for attempt in best.attempts] == [8, 4]
    assert best.leak.bytes_per_step == pytest.approx(10**7, rel=0.1)
    assert "ValueError" in sweep.trials[2].error and len(sweep.to_hyperopt()) == 4


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore:A trial that shrink")
@each_format
def test_it_reads_the_same_before_and_after_a_writer_has_had_it(version):
    fixture(version)
    content = Path(".labtrials/example/sweep.sqlite").read_bytes()
    check_the_example()
    before, not_yet_read = [facts("example", 1), facts("example", 2)], lt.load("example").best
    assert Path(".labtrials/example/sweep.sqlite").read_bytes() == content
    migrate("example")
    check_the_example()
    assert [facts("example", 1), facts("example", 2)] == before and "größe" in not_yet_read.output
    assert query("example", "PRAGMA user_version") == [(FORMAT,)]


@each_format
def test_one_that_is_read_only_can_be_read_and_says_why_it_cannot_be_run(version, tmp_path):
    def as_a_reader():
        expected = facts("example")
        check_the_example()
        subprocess.run(["chmod", "-R", "a+rX,a-w", ".labtrials"], check=True)
        if os.geteuid() == 0:  # Root may write anywhere.
            os.chroot(".")
            os.setuid(65534)
        check_the_example()
        assert facts("example") == expected
        with pytest.raises(lt.StoreError, match=r"read-only.*store="):
            migrate("example")

    fixture(version)
    tmp_path.chmod(0o755)
    trial = lt.run(as_a_reader)
    subprocess.run(["chmod", "-R", "u+w", ".labtrials"], check=True)
    assert trial.status == "ok", trial.error


def _migrate_until_killed(at):
    """With a small cache, so that half-made changes reach the file."""
    statements, connect = iter(range(10**6)), sqlite3.connect

    def doomed(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")
        connection.set_trace_callback(lambda _: next(statements) == at and os.kill(os.getpid(), 9))
        return connection

    sqlite3.connect = doomed
    migrate("example")


@pytest.mark.parametrize("version", range(1, FORMAT))
@pytest.mark.slow
def test_a_kill_at_any_statement_of_the_migration_loses_nothing(version):
    fixture(version)
    expected, kills = [facts("example", 1), facts("example", 2)], 0
    while (status := lt.run(_migrate_until_killed, {"at": kills}).status) == "crashed":
        assert [facts("example", 1), facts("example", 2)] == expected
        assert query("example", "PRAGMA user_version") == [(version,)]
        kills += 1
    assert status == "ok" and kills > 25 and query("example", "PRAGMA user_version") == [(FORMAT,)]
    assert [facts("example", 1), facts("example", 2)] == expected


def script(*arguments, change=("", ""), then=""):
    code = (FIXTURES / "made_by.py").read_text().replace(*change) + then
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@same_bytecode
@each_format
@pytest.mark.usefixtures("large_artifacts")
def test_an_unchanged_sweep_keeps_its_revision_and_its_artifacts(version):
    fixture(version)
    before = facts("unchanged")
    for n in (7, 8):  # The second time, it has a fingerprint of today's kind.
        done = script(str(n), change=('"keep_best": 5', '"keep_best": 1'))
        assert done.stdout == "" and "Warning" not in done.stderr
        assert facts("unchanged")[:6] == before and len(facts("unchanged")) == n
    assert [trial.load("k") for trial in lt.load("unchanged").trials[:5]] == [1, 1, 2, 2, 3]


@same_bytecode
@each_format
def test_a_changed_one_starts_the_next(version):
    fixture(version)
    assert "revision 2 of unchanged, because 'configs' changed" in script("1", change=("g(2)", "g(9)")).stdout
    assert "Going back to revision 1" in script("6").stdout


LOAD_OBJECTS = """
run = lt.load("objects").trials[0]
objects, sweep, trial = map(run.load, ("objects", "sweep", "trial"))
assert objects["config"] == Config(3) and objects["square"](4) == 16 and objects["stream"] is sys.stdout
assert objects["log"] is lt.log and repr(objects["rate"]) == "lt.uniform(0.0, 1.0)"
assert list(sweep.df.score) == list(unchanged.df.score) and sweep.best.params["scale"] is abs
assert (trial.score, trial.metrics, trial.attempts) == (19, {"loss": [(0, 1)]}, unchanged.best.attempts)

run = lt.load("network").trials[0]
model, function, dataset = run.load("parts")
assert float(model(np.ones((1, 2)))[0, 0]) == float(run.load("model")(np.ones((1, 2)))[0, 0]) == 2
assert int(function(-3)) == 3 and list(dataset.as_numpy_iterator()) == [0, 1, 2]
"""


@same_bytecode
@each_format
def test_its_artifacts_load(version):
    fixture(version)
    script("6", then=LOAD_OBJECTS)


@pytest.mark.quick
def test_a_field_from_a_later_release_is_refused_and_not_ignored():
    fixture(FORMAT)
    query("example", "UPDATE runs SET record = json_set(record, '$.mood', 'calm') WHERE number = 0")
    with pytest.raises(lt.StoreError, match=r"newer release\. Upgrade labtrials.*mood"):
        lt.load("example")


@same_bytecode
def test_repeats_suggestions_and_a_final_model_are_read_and_go_on():
    fixture(2)
    sweep, before = lt.load("repeated"), facts("repeated")
    assert ", confirmed" in repr(sweep) and sweep.importance().keys() == {"shape.rate", "depth", "skip"}
    best, final = sweep.best, sweep.trials[6]
    assert best.load("model", repeat=1) == [best.params["shape.rate"], best.params["skip"], 1, 0]
    assert (len(best.scores), final.params, final.load("model")[3]) == (2, best.params | {"extra": 7}, 7)
    subprocess.run([sys.executable, FIXTURES / "made_with_repeats.py", "7"], check=True, capture_output=True)
    assert (facts("repeated")[:7], len(facts("repeated")), lt.load("repeated").revision) == (before, 8, 1)


@same_bytecode
def test_objectives_limits_and_screened_trials_are_read_and_go_on():
    fixture(2)
    limited, screened, before = lt.load("limited"), lt.load("screened"), facts("limited")
    assert "with cost < 0.5" in repr(limited) and "learnt from screened, revision 1 (" in repr(limited)
    assert sorted(each.load("model")[0] for each in limited.front) == sorted(x for x in limited.df.x if x * x < 0.5)
    assert [each.status for each in screened.trials[2].attempts] == ["pruned", "ok"]
    subprocess.run([sys.executable, FIXTURES / "made_with_limits.py", "9"], check=True, capture_output=True)
    assert (facts("limited")[:8], len(facts("limited")), lt.load("limited").revision) == (before, 9, 1)


def _as_the_first_rules_stored_it(name):
    """Those releases wrote neither the version of the rules nor a run's candidates."""
    run = "json_remove(runs.record, '$.candidates', '$.measurements')"
    runs = f"SELECT json_group_array({run}) FROM runs WHERE runs.number = trials.number"
    query(name, "UPDATE revisions SET info = json_remove(info, '$.scoring_rules', '$.function')")
    query(name, f"UPDATE trials SET record = json_set(record, '$.runs', json(({runs})))")
    query(name, "DROP TABLE runs")
    query(name, "PRAGMA user_version = 2")


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("is_logged", [False, True])
def test_scores_from_before_a_changed_rule_are_never_mixed_with_later_ones(is_logged, resume, capsys):
    def sweep(n):
        train = (lambda k: lt.log(val_loss=k)) if is_logged else (lambda k: k)
        return lt.sweep(train, {"k": lt.integer(1, 4)}, name="s", n=n, search="grid", resume=resume)

    sweep(2)
    _as_the_first_rules_stored_it("s")
    assert [trial.scores for trial in lt.load("s").trials] == [[1], [2]]
    if is_logged:
        with pytest.raises(lt.SetupError, match="an earlier release's rules"):
            lt.load("s").confirm()
    assert sweep(3).revision == 1 + is_logged and ("by other rules" in capsys.readouterr().out) == is_logged
    assert len(lt.load("s", revision=1).trials) == 3 - is_logged


@same_bytecode
def test_a_confirmation_of_format_2_keeps_its_scores_and_is_built_on():
    fixture(2)
    table, pickled, best, search, best_index = pickle.loads(Path(".labtrials/confirmed/plain.pkl").read_bytes())
    for sweep in (pickled, lt.load("confirmed")):
        assert list(sweep.df.confirmed[:3]) == table["confirmed"] and list(sweep.df.purpose)[3:] == ["search", "refit"]
        assert (sweep.best.number, sweep.best.metrics) == (table["number"][0], {"loss": [(0, 0)]})
    assert best == pickled.best and search.best.number == best_index == lt.load("tuned").best.number
    before = facts("confirmed")
    code = (FIXTURES / "made_with_confirmations.py").read_text() + "sweep.confirm(top=1, repeats=2)"
    subprocess.run([sys.executable, "-c", code, "5"], check=True, capture_output=True)
    fresh = lt.load("confirmed").runs.query("purpose == 'confirm' and trial == 0").score
    assert facts("confirmed")[:5] == before and len(fresh) == 6 and fresh[:4].mean() == table["confirmed"][0]
    assert (lt.load("tuned").revision, len(lt.load("tuned").trials)) == (1, 5)


def test_a_pickled_sweep_names_none_of_our_modules():
    sweep = lt.sweep(lambda f: lt.log(loss=f(-1)), {"f": lt.choice([abs, float])}, name="s")
    data = pickle.dumps((lt.load("s"), sweep, sweep.best))
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    assert {word for word in words if word.startswith("labtrials")} == {"labtrials"}
    loaded, copy, best = pickle.loads(data)
    assert best == copy.best and best.params == {"f": float} and copy.df.equals(sweep.df)
    assert loaded.best.metrics == best.metrics == {"loss": [(0, -1)]}


@pytest.mark.quick
@pytest.mark.parametrize("form", [codec.RUN, codec.TRIAL, codec.REVISION], ids=lambda form: form.kind.__name__)
def test_every_field_has_a_key(form):
    fields = {field.name for field in dataclasses.fields(form.kind)}
    assert fields - set(form.attributes.values()) <= {"live", "content", "runs", "confirm_runs"}
