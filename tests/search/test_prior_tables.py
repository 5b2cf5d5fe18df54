"""A table that has been through a file or a spreadsheet teaches what the clean one does."""

import io

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.core.table_cells import EMPTY, UNREADABLE, numbers_in, values_in

SPACE = {"optimizer": lt.choice(["sgd", "rmsprop", "adam"]), "units": lt.integer(100, 2000), "lr": lt.uniform(0, 1)}
CLEAN = "optimizer,units,lr,score,state\nsgd,300,0.5,3,ok\nadam,1200,0.125,1,ok\nrmsprop,700,0.75,2,ok\n"
BEST = {"optimizer": "adam", "units": 1200, "lr": 0.125}


def first_trial(text, **options):
    table = pandas.read_csv(io.StringIO(text))
    return lt.sweep(lambda **params: 0, SPACE, n=1, **{options.get("under", "learn_from"): table}).trials[0].params


@pytest.mark.parametrize(
    ("clean", "untidy"),
    [
        ("adam", "Adam"),
        ("adam", " adam "),
        ("1200", '"1,200"'),
        ("1200", "1 200"),
        ("0.125", '"0,125"'),
        ("optimizer,units,lr,score,state", "Optimizer, units ,LR,Score,State"),
        ("ok", "FINISHED"),
        ("sgd,300", "sgd,-"),
        ("0.5,3", "0.5,#DIV/0!"),
        ("3,ok", "0,killed"),
        ("3,ok", "0,Failed"),
    ],
)
def test_an_untidy_table_starts_at_the_same_best(clean, untidy):
    assert first_trial(CLEAN.replace(clean, untidy)) == BEST


@pytest.mark.parametrize("under", ["learn_from", "start_from"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace(",", ";"), "sep=';'"),
        (CLEAN.replace(",", ";").replace(".", ","), "sep=';'"),
        (CLEAN.replace(",", "\t"), r"sep='\\t'"),
        ("My runs\n" + CLEAN, "skiprows"),
        ("My runs,,,,\n" + CLEAN, "skiprows"),
    ],
)
def test_a_file_that_was_read_in_another_layout_is_told_how_to_read_it(text, words, under):
    with pytest.raises(lt.SetupError, match=words):
        first_trial(text, under=under)


def test_a_row_that_is_left_out_is_named(capsys):
    first_trial(CLEAN.replace("sgd,300", "sgd,-"))
    assert "less 1 row with no number in units" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lr,score\n5%,1\n9%,2", "'lr' has '5%'"),
        ("lr,score\n0.5,good\n0.2,poor", "'score' has 'good'"),
        ('lr,score\n0.5,"1,200"\n0.2,900', "'score' has 1,200, whose comma"),
        ("lr,score,state\n0.5,1,Ohio", "'state' has 'ohio'"),
    ],
)
def test_a_column_that_cannot_be_read_is_named(text, words):
    with pytest.raises(lt.SetupError, match=words):
        first_trial(text)


def test_our_own_csv_comes_back_whole():
    space = {"flag": lt.choice(["-O0", "-O3", "=1"]), "depth": lt.choice([3, None]), "bias": lt.choice([True, False])}
    sweep = lt.sweep(lambda flag, depth, bias: (flag != "-O3") + bool(depth) + bias, space)
    sweep.to_csv("old.csv")
    table = pandas.read_csv("old.csv")
    for starts in (table, table[list(space)].to_dict("records")):
        again = lt.sweep(lambda **params: 0, space, start_from=starts[::-1])
        assert [trial.params for trial in again.trials] == [trial.params for trial in sweep.trials][::-1]
    assert lt.sweep(lambda **params: 0, space, n=1, learn_from=table).best.params == sweep.best.params


def test_a_start_may_have_the_shape_of_a_nested_space():
    space = {"optimizer": {"name": "adam", "lr": lt.loguniform(1e-4, 1)}}
    start = {"optimizer": {"name": "adam", "lr": 0.01}}
    assert lt.sweep(lambda optimizer: optimizer["lr"], space, n=1, start_from=[start]).best.score == 0.01


@pytest.mark.quick
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from(["{}", " {} ", "{:,}", "'{}", "{:,}.0"]))
def test_whole_numbers_are_read_however_they_are_written(numbers, form):
    cells = [*map(form.format, numbers), "", "-"]
    assert numbers_in("n", cells, lt.integer(0, 9)) == [*numbers, EMPTY, UNREADABLE]


@pytest.mark.quick
def test_options_that_differ_only_in_case_stay_apart():
    assert values_in("k", ["L", "l", "M ", "xl"], lt.choice(["l", "L", "m"])) == ["L", "l", "m", "xl"]
