"""What `df` and a trial's results hold."""

import csv
import threading

import pytest

import labtrials as lt

K = {"k": lt.choice([1, 2, 3])}


def test_the_table_has_the_results_and_the_values_that_ran():
    def train(depth, rate):
        lt.log(loss=9, depth=1)
        lt.log(loss=depth or 0, duration=4)
        return {"accuracy": 0.5}

    sweep = lt.sweep(train, {"depth": lt.choice([3, None]), "rate": lt.choice([1, 0.5])}, minimize="loss")
    assert [repr(each) for each in (*sweep.df.depth, *sweep.df.rate)] == ["3", "3", "None", "None", *["1", "0.5"] * 2]
    assert sweep.best.results == {"loss": 0, "depth": 1, "duration": 4, "accuracy": 0.5}
    assert list(sweep.df)[-4:] == ["loss", "result_depth", "result_duration", "accuracy"]
    assert lt.run(train, sweep.df.loc[0, ["depth", "rate"]].to_dict()).params == {"depth": 3, "rate": 1}
    assert [each.number for each in sweep.top()] == [2, 3, 0] and len(sweep.top(9)) == 4
    sweep.to_csv("s.csv")
    with open("s.csv") as file:
        assert [row["depth"] for row in csv.DictReader(file)] == ["3", "3", "None", "None"]


def test_score_at_reads_all_metrics_at_the_best_step():
    def train(k):
        for step in range(6):
            lt.log(val_accuracy=-abs(step - k), loss=10 - step)
        model = k
        lt.log(99, test=model)

    last = lt.sweep(train, K, maximize="val_accuracy", name="s")
    with pytest.warns(UserWarning, match="what is kept is as the trial left it"):
        best = lt.sweep(train, K, maximize="val_accuracy", name="s", score_at="best", keep="model")
    assert (last.best.score, best.revision) == (-2, 2)
    assert [each.results for each in lt.load("s").trials] == [
        {"val_accuracy": 0, "loss": 10 - k, "test": k} for k in (1, 2, 3)
    ]


def test_score_at_keeps_pace_between_metrics_that_count_for_themselves():
    def train():
        for batch in range(6):
            lt.log(loss=10 - batch)
            if batch % 2:
                lt.log(val_loss=abs(batch - 3))

    assert lt.run(train, score_at="best").results == {"loss": 7, "val_loss": 0}


def test_small_arrays_are_kept_as_lists_beside_what_cannot_be_kept():
    import numpy

    trial = lt.run(lambda: {"loss": 1, "lock": threading.Lock(), "by_fold": [numpy.arange(2), numpy.eye(1)]})
    assert trial.value == {"loss": 1, "by_fold": [[0, 1], [[1.0]]]}
