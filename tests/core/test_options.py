import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.api.magic_line import parse_line
from labtrials.core.options import read_options
from labtrials.core.revisions import Objective
from labtrials.core.units import format_size, parse_duration, parse_size
from labtrials.engine.plan import trials_asked_for

pytestmark = pytest.mark.quick


VARIABLES = {"count": 7, "metric": "val loss", "flags": "-n 4 --prune", "names": ["a", "b"], "run": "mlp"}


def read(line):
    return read_options(parse_line(line, VARIABLES))


@pytest.mark.parametrize(
    ("line", "option", "expected"),
    [
        ("--memory 2GB", "memory", 2 * 10**9),
        ("--memory 2 gb -n 3", "memory", 2 * 10**9),
        ("--memory='2 gb'", "memory", 2 * 10**9),
        ("--memory 1.5GiB", "memory", 3 * 2**29),
        ("--memory 512M", "memory", 512 * 10**6),
        ("--memory 2e9", "memory", 2 * 10**9),
        ("--trial-timeout 90s", "trial_timeout", 90),
        ("--trial_timeout 90", "trial_timeout", 90),
        ("--stall 5 min", "stall", 300),
        ("--stall off", "stall", None),
        ("--budget 1h30m", "budget", 5400),
        ("--budget 1 h 30 min  # over lunch", "budget", 5400),
        ("--n=5", "n", 5),
        ("-n5", "n", 5),
        ("n=5", "n", 5),
        ("-n 5 # it's enough --memory 2", "n", 5),
        ("\u2013seed 0", "seed", 0),
        ("--prune mlp", "name", "mlp"),
        ("-n 5 mlp", "name", "mlp"),
        ("--prune=false", "prune", False),
        ("--maximize", "maximize", "score"),
        ("--maximise val_acc -n 2", "maximize", "val_acc"),
        ("--keep a, b --keep c", "keep", ("a", "b", "c")),
        ("--gpus 0,1", "gpus", ("0", "1")),
        ("--workers auto", "workers", None),
        ("--minimize 'val loss#1'", "minimize", "val loss#1"),
        ("--minimize \u201cval loss\u201d -n 2", "minimize", "val loss"),
        ("--minimize=\u2018val loss\u2019", "minimize", "val loss"),
        ("--memory \u201e2 GB\u201c", "memory", 2 * 10**9),
        ("-n {count}", "n", 7),
        ("-n $count", "n", 7),
        ("-n{count}", "n", 7),
        ("--n={count * 2}", "n", 14),
        ("--memory {count}GB", "memory", 7 * 10**9),
        ("--minimize {metric}", "minimize", "val loss"),
        ('--minimize "$metric"', "minimize", "val loss"),
        ("--minimize '$metric'", "minimize", "$metric"),
        ("--minimize cost$", "minimize", "cost$"),
        ("--minimize f{{1}}", "minimize", "f{1}"),
        ("{run}_{count} $flags", "name", "mlp_7"),
        ("mlp {flags}", "n", 4),
        ("--keep {names}", "keep", ("a", "b")),
        ("-n 3 # {undefined}", "n", 3),
    ],
)
def test_options_are_read_as_people_type_them(line, option, expected):
    if option in ("minimize", "maximize"):
        option, expected = "objectives", (Objective(expected, option == "maximize"),)
    assert getattr(read(line), option) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--memory 2", "ambiguous.*2GB"),
        ("--memory 1,5GB", "not a size"),
        ("--memroy 2GB", "Did you mean '--memory'"),
        ("--timeout 5m", "--trial-timeout.*--budget"),
        ("--n-trials 5", "'-n'"),
        ("-n 0", "1 or more"),
        ("-n -3", "1 or more"),
        ("-n", "needs a value"),
        ("-n 2 -n 3", "twice"),
        ("a b", "one name"),
        ("s --minimize a b", "commas between metrics"),
        ("--search tpee", "Did you mean 'tpe'"),
        ("--stall 1h30", "not a duration"),
        ("--minimize a --maximize a", "an objective twice"),
        ("--store 'my folder", "never closed"),
        ("--store \u201cmy folder", "\u201c that is never closed"),
        ("-n {cuont}", "could not be expanded.*Did you mean 'count'"),
        ("--store $HOME/runs", "'HOME' is not defined"),
        ("--isolation none --memory 1GB", "needs a worker"),
    ],
)
def test_mistakes_name_the_fix(line, words):
    with pytest.raises(lt.SetupError, match=words):
        read(line)


def test_keywords_are_checked_the_same_way():
    with pytest.raises(TypeError, match=r"trial_timeout.*budget"):
        lt.run(print, timeout=3)
    with pytest.raises(ValueError, match="ambiguous"):
        lt.run(print, memory=2)
    assert read_options({"budget": datetime.timedelta(minutes=2), "stall": None, "n": None}).budget == 120


@given(st.integers(10**6, 10**14))
def test_a_written_size_reads_back(size):
    assert parse_size(format_size(size), "memory") == pytest.approx(size, rel=0.006)


@given(st.integers(0, 99), st.integers(0, 59), st.integers(1, 59), st.sampled_from(["", " "]))
def test_the_parts_of_a_duration_add_up(hours, minutes, seconds, gap):
    text = gap.join(map(str, (hours, "h", minutes, "min", seconds, "S")))
    assert parse_duration(text, "budget") == 3600 * hours + 60 * minutes + seconds


WORDS = ["-n", "--memory", "--stall", "--keep", "--maximize", "--prune", "--seed=", "=", "#", "'", "2", "1e999", "gb"]
WORDS += ["{", "}", "$", "{count}", "$flags", "\u201c", "\u201d"]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=5), max_size=6))
def test_any_line_is_read_or_refused_with_a_message(words):
    try:
        assert trials_asked_for(read(" ".join(words))) >= 1
    except lt.SetupError as error:
        assert str(error).endswith((".", "?"))
