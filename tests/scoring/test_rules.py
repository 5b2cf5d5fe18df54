"""The rules for scores, on facts alone."""

import dataclasses
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labtrials.core.measurements import Measurement
from labtrials.scoring import fits, names, rules
from labtrials.scoring.direction import Sources
from labtrials.scoring.fits import FitResult, Rows

pytestmark = pytest.mark.quick


def tracked(name, value=0.3, **facts):
    known = dataclasses.replace(names.by_its_name(name, value), tracked=True)
    return {name: dataclasses.replace(known, **{"data": "training"} if known.data == "unknown" else {} | facts)}


def decided(facts=None, logged=(), returned=(), assigned=(), **more):
    logged = {name: each.value for name, each in (facts or {}).items()} | dict(logged)
    decision = rules.decide(rules.Numbers(dict(returned), dict(assigned), logged, facts or {}, **more))
    return next(iter(decision.candidates), None) or decision.question


@pytest.mark.parametrize(
    ("direction", "some"),
    [
        (True, "val_accuracy valAcc AUC val_auc_1 eval_f1 valid_0_r2 val/mIoU ndcg@5 map@3 BLEU top_5_acc R2"),
        (False, "val_loss dice_loss RMSE valid_0_l2 binary_error mean_absolute_percentage_error mape Logloss"),
        (None, "neg_accuracy accuracy_gap 1-auc acc_std loss_weight truth accumulator mapping score lr"),
    ],
)
def test_what_a_name_says(direction, some):
    assert {name: names.direction_of(name) for name in some.split()} == dict.fromkeys(some.split(), direction)


@pytest.mark.parametrize(
    ("score", "numbers"),
    [
        ("score", {"facts": tracked("val_loss"), "assigned": {"score": 1}}),
        ("loss", {"facts": tracked("val_loss"), "returned": {"loss": 1}}),
        ("val_loss", {"returned": {"loss": 0.1, "val_loss": 0.2}}),
        ("loss", {"returned": {"loss": -0.9, "val_loss": 0.2, "val_acc": 0.9}}),
        ("val_acc", {"logged": {"loss": 1, "val_acc": 0.7}}),
        ("loss", {"logged": {"loss": 1, "acc": 0.7, "val_size": 20}, "assigned": {"accuracy": 0.6, "test_size": 0.2}}),
        ("test_loss", {"logged": {"loss": 1, "test_loss": 0.7}}),
        ("val_acc", {"logged": {"test_loss": 0.7, "val_acc": 1}}),
        ("val_loss", {"facts": tracked("val_acc") | tracked("val_loss")}),
        ("val_acc", {"facts": tracked("val_loss", monitored=1) | tracked("val_acc", monitored=2)}),
        ("val_loss", {"facts": tracked("val_auc", monitored=2), "logged": {"val_loss": 1}}),
        ("val/loss", {"facts": tracked("val/recon_loss") | tracked("val/loss") | tracked("val/kl_loss")}),
        ("val_mse", {"facts": tracked("val_kl_loss") | tracked("val_mse")}),
        ("loss", {"facts": tracked("loss"), "assigned": {"final_loss": 0.3}}),
    ],
)
def test_the_score_that_is_inferred(score, numbers):
    assert decided(**numbers) == score


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        ("candidates are val_a_loss, val_b_loss", {"facts": tracked("val_a_loss") | tracked("val_b_loss")}),
        ("--maximize val_q or --minimize val_q", {"facts": tracked("loss") | tracked("val_q")}),
        ("--maximize accuracy", {"facts": tracked("loss"), "assigned": {"accuracy": 0.9}}),
        ("--minimize val_loss", {"logged": {"loss": 1}, "assigned": {"val_loss": 2}}),
        ("Return that number", {"facts": tracked("loss"), "judged_apart": True}),
        ("since it is lost", {"facts": tracked("val_loss", doubt="it is lost") | tracked("val_acc")}),
    ],
)
def test_what_is_asked(words, numbers):
    assert words in decided(**numbers)


FACTS = st.builds(
    Measurement,
    value=st.floats(0.1, 9),
    data=st.sampled_from(["validation", "test", "training"]),
    role=st.sampled_from(["loss", "metric", "part"]),
    maximize=st.none() | st.booleans(),
    monitored=st.integers(0, 2),
    tracked=st.just(True),
)


@given(st.dictionaries(st.sampled_from(["loss", "val_loss", "a", "b_loss", "auc", "c"]), FACTS, min_size=1))
def test_a_validated_trial_gets_a_held_out_measure_of_known_direction_or_a_question(facts):
    decision = rules.decide(rules.Numbers({}, {}, {name: each.value for name, each in facts.items()}, facts))
    kinds = {each.data for each in facts.values()}
    wanted = next(kind for kind in ("validation", "test", "training") if kind in kinds)
    assert decision.candidates or decision.question or wanted == "training"
    for each in decision.candidates.values():
        assert each.data == wanted and each.maximize is not None and (each.role != "part" or each.monitored)


def fit(value, validation, training=80, library="trees", **more):
    rows = Rows(validation, validation, 20, (4,)) if validation else Rows()
    return FitResult(
        library, tracked("val_loss" if validation else "loss", value), Rows("t", "", training), rows, **more
    )


@given(st.lists(st.floats(0.1, 9), min_size=1, max_size=6), st.sampled_from(["", "0", "test"]), st.booleans())
def test_folds_count_together_and_a_refit_does_not(values, refit_checked_on, warmed_up):
    folds = []
    for index, value in enumerate(values):
        folds += [fit(99, str(index))] if warmed_up else []
        folds += [fit(value, str(index), goes_on=warmed_up, shares_weights=warmed_up)]
    if refit_checked_on == "test" and len(values) == 1:
        return  # That is also how the second split of a time series looks.
    found = fits.combined([*folds, fit(0.01, refit_checked_on, training=100)])["val_loss"]
    assert found.value == pytest.approx(statistics.fmean(values)) and not found.doubt


def test_the_stages_of_a_pipeline_are_neither_folds_nor_a_fit_and_its_refit():
    for training in (80, 100):
        assert fits.combined([fit(9, "a", design="coder"), fit(1, "b", training)])["val_loss"].value == 1


def test_the_splits_of_a_time_series_are_folds():
    assert fits.combined([fit(size, str(size), size) for size in (20, 40, 60)])["val_loss"].value == 40


@pytest.mark.parametrize("library", ["trees", "other"])
def test_two_models_on_the_same_rows_are_asked_about_unless_one_is_kept(library):
    assert "different models" in fits.combined([fit(1, "v"), fit(2, "v", library=library)])["val_loss"].doubt
    kept = fits.combined([fit(1, "v", is_kept=True), fit(2, "v", library=library)])["val_loss"]
    assert (kept.value, kept.doubt) == (1, "")


@given(st.lists(st.floats(0.55, 0.99), min_size=1, max_size=9))
def test_a_number_has_the_direction_of_what_it_was_computed_from(accuracies):
    sources, mean = Sources(), statistics.fmean(accuracies)
    sources.add("accuracy", accuracies, True)
    assert [sources.direction_of(each) for each in (mean, 1 - mean, -mean, 3.21)] == [True, False, False, None]


def test_a_number_that_reads_both_ways_has_no_direction():
    sources = Sources()
    sources.add("accuracy", [0.8, 0.2, 0.5], True)
    assert sources.direction_of(1 - 0.2) is None and sources.direction_of(1 - 0.5) is None
