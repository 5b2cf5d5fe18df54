"""Holding every view of a sweep against every other."""

import contextlib
import csv
import io
import math
import pickle
import re

import labtrials as lt
from labtrials.api.cli import main
from labtrials.ui.feed import Feed
from labtrials.ui.static_view import static_html


def _printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(arguments) == 0
    return output.getvalue()


def _named_as_best(text):
    found = re.search(r"best \S+ [^\n<]*?\(trial (\d+)", text)
    return found and int(found[1])


def _first_in(rows):
    return next((int(row["number"]) for row in rows if row.get("rank") in (1, "1")), None)


def winners(sweep):
    """The best trial's number by each view, or None."""
    state, message = sweep._state, Feed(sweep._state).everything(sweep._state)
    sweep.to_csv("agreement.csv")
    with open("agreement.csv") as file:
        in_the_csv = _first_in(csv.DictReader(file))
    found = {
        "best": sweep.best and sweep.best.number,
        "top": next((trial.number for trial in sweep.top()), None),
        "front": next((trial.number for trial in sweep.front), None),
        "df": _first_in(sweep.df.to_dict("records")),
        "csv": in_the_csv,
        "repr": _named_as_best(repr(sweep)),
        "saved output": _named_as_best(static_html(state, "key")),
        "dashboard": message["head"]["best"] and message["head"]["best"]["trial"],
        "pickle": _named_as_best(repr(pickle.loads(pickle.dumps(sweep)))),
    }
    if sweep.name:
        found["loaded"] = _first_in(lt.load(sweep.name).df.to_dict("records"))
        found["show"] = _named_as_best(_printed("show", sweep.name))
        found["export"] = _first_in(csv.DictReader(io.StringIO(_printed("export", sweep.name))))
    if state.revision.single and len(state.trials) == 1 and "confirmed" not in sweep.df:  # Its text has no ranking.
        return {
            view: number for view, number in found.items() if view not in ("repr", "saved output", "pickle", "show")
        }
    return found


def check(sweep):
    found, frame, runs = winners(sweep), sweep.df, sweep.runs
    assert len(set(found.values())) == 1, found
    rows = Feed(sweep._state).everything(sweep._state)["rows"]
    assert [row["status"] for row in rows] == list(frame.status) == [trial.status for trial in sweep.trials]
    ranked = [trial.number for trial in sweep.top(len(rows))]
    assert sorted(ranked) == [row["trial"] for row in rows if row["standing"] == "ranked"]
    for row, trial, record in zip(rows, sweep.trials, frame.to_dict("records"), strict=True):
        assert math.isnan(record["score"]) == (row["score"] is None), (record, row)
        if trial.number in ranked:
            own = runs[(runs.trial == trial.number) & (runs.purpose != "confirm")]
            assert record["rank"] == ranked.index(trial.number) + 1
            assert all(math.isclose(score, trial.score) for score in (record["score"], row["score"], own.score.mean()))
        elif trial.status == "ok":
            assert isinstance(record["note"], str), record
    if sweep.name:
        assert lt.load(sweep.name).df.equals(frame) and lt.load(sweep.name).runs.equals(runs)
    return found["best"]
