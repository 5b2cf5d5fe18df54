"""What the boosting libraries have in common: evaluation sets, of which any may be the training set."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from labtrials.core.measurements import Data, Measurement
from labtrials.integrations import rows, scales
from labtrials.integrations.base import FitReporter, Resumable
from labtrials.integrations.fits import STOPS_THE_FIT, Fit, held_in, no_further
from labtrials.scoring import names
from labtrials.scoring.fits import Rows
from labtrials.system.patching import wrap_method


class Matrices:
    """Knows which rows each of a library's matrices was made from, which most of them cannot tell afterwards."""

    def __init__(self) -> None:
        self._known: dict[int, Rows] = {}
        self._count = itertools.count()

    def watch(self, undo: contextlib.ExitStack, kind: type) -> None:
        def make(original: Any, matrix: Any, *args: Any, **kwargs: Any) -> None:
            original(matrix, *args, **kwargs)
            data = args[0] if args else kwargs.get("data")
            if hasattr(data, "shape") or isinstance(data, list):
                self.note(matrix, rows.rows_of(data))

        wrap_method(undo, kind, "__init__", make)

    def note(self, matrix: Any, content: Rows) -> None:
        self._known[id(matrix)] = content
        weakref.finalize(matrix, self._known.pop, id(matrix), None).atexit = False

    def of(self, matrix: Any) -> Rows:
        """One that the notebook made, or that was sliced from another, is only the same as itself."""
        if id(matrix) not in self._known:
            self.note(matrix, Rows(f"matrix {next(self._count)}"))
        return self._known[id(matrix)]


class Dataset(NamedTuple):
    """One of a fit's matrices."""

    matrix: Any
    rows: Rows
    labels: Any
    weights: Any

    @classmethod
    def of(cls, matrices: Matrices, matrix: Any, labels: Any, weights: Any, shape: tuple[int, int]) -> "Dataset":
        content = Rows(matrices.of(matrix).features, rows.labels_digest(labels), shape[0], shape[1:])
        return cls(matrix, content, labels, weights)


class Metric(NamedTuple):
    name: str
    maximize: bool | None
    """As the library or the user's callback has it."""
    is_monitored: bool = False
    settings: str = ""
    is_weighted: bool = True


Predict = Callable[[Any], Any]
"""The model's predictions for a matrix, or None if they cannot be had."""


class BoostedFit(Fit):
    """Its curves are named `{set}_{metric}`."""

    def __init__(self, reporter: FitReporter, library: str) -> None:
        super().__init__(reporter, library, "round")
        self._training: Dataset | None = None
        self._sets: dict[str, Dataset | Data] = {}
        self._metrics: Mapping[str, list[Metric]] = {}

    def describe(
        self, training: Dataset | None, sets: Mapping[str, Dataset | Data], metrics: Mapping[str, list[Metric]]
    ) -> None:
        """When the first round has shown the metrics of each set.

        One that is no matrix is given by its kind. Such a validation set is the folds of the training set.
        """
        self._training, self._sets, self._metrics = training, dict(sets), metrics
        for name, each in sets.items():
            if isinstance(each, Dataset) and training and each.rows == training.rows:
                self._sets[name] = "training"
        self._note_facts()

    def _held_out(self) -> list[tuple[str, Dataset]]:
        """The one that the user monitors comes first, and else the last, unless its name says that it is a test."""
        found = [(name, each) for name, each in reversed(self._sets.items()) if isinstance(each, Dataset)]

        def preference(name: str) -> tuple[bool, bool]:
            return not any(each.is_monitored for each in self._metrics.get(name, ())), names.data_of(name) == "test"

        return sorted(found, key=lambda each: preference(each[0]))

    def _note_facts(self) -> None:
        held_out = self._held_out()
        self.facts = {}
        if self._training:
            self.uses_rows(self._training.rows, held_out[0][1].rows if held_out else Rows())
        for name in dict.fromkeys([*dict(held_out), *reversed(self._sets)]):
            dataset = self._sets[name]
            data: Data = dataset if isinstance(dataset, str) else "validation" if name == held_out[0][0] else "test"
            labelled = self._training if isinstance(dataset, str) and data == "validation" else dataset
            targets, weights = None, ""
            if isinstance(labelled, Dataset):
                targets = scales.targets_of(labelled.labels, labelled.weights)
                weights = scales.weights_in_words(labelled.weights)
            for metric in sorted(self._metrics.get(name, ()), key=lambda each: "loss" not in each.name.lower()):
                # A library's word that more is better is sure. Less is also its default for a name that it lacks.
                by_name = names.direction_of(metric.name)
                maximize = metric.maximize if metric.maximize or by_name is None else by_name
                self.facts[f"{name}_{metric.name}"] = Measurement(
                    data=data,
                    role="loss" if maximize is False else "metric",
                    maximize=maximize,
                    monitored=STOPS_THE_FIT if metric.is_monitored else 0,
                    scale=", ".join(filter(None, (metric.settings, weights if metric.is_weighted else ""))),
                    targets=targets,
                )

    def check_sets(self, predict: Predict, are_probabilities: Callable[[], bool | None]) -> None:
        """With the finished model, which can tell a copy of training rows that was shuffled, cut or made elsewhere.

        `are_probabilities` gives None if its predictions are neither those nor values.
        """
        # The libraries train on more kinds of labels than can be compared here, such as intervals.
        with contextlib.suppress(Exception):
            if self._training:
                self._find_copies_of(self._training, predict)
        with contextlib.suppress(Exception):  # Without a stand-in, a sweep that needs one asks.
            if (
                self._held_out()
                and self.needs("holdout_", self._may_differ())
                and (kind := are_probabilities()) is not None
            ):
                validation = self._held_out()[0][1]
                losses = scales.plain_loss(validation.labels, predict(validation.matrix), kind)
                self.add_stand_ins(losses, scales.targets_of(validation.labels))

    def _may_differ(self) -> bool:
        """An option may be another loss, and a weight of 0 or 1 leaves no trace in this trial's own settings."""
        has_settings = any(each.scale for each in self.facts.values() if each.data == "validation")
        values = self._reporter.params.values()
        return has_settings or any(type(each) not in (int, float) or each in (0, 1) for each in values)

    def end(self) -> None:
        self._training, self._sets = None, {}  # The matrices are the user's to free.
        super().end()

    def _find_copies_of(self, training: Dataset, predict: Predict) -> None:
        held_out, size = self._held_out(), training.rows.size
        # A lone, smaller set is the usual validation set, and is not worth a prediction of all the training rows.
        suspects = [
            pair for pair in held_out if pair[1].rows.size == size or (len(held_out) > 1 and pair[1].rows.size < size)
        ]
        on_training = predict(training.matrix) if suspects else None
        for name, each in suspects:
            own = None if on_training is None else predict(each.matrix)
            if own is None:
                is_a_copy = each.rows.labels == training.rows.labels
            else:
                is_a_copy = rows.is_part_of(each.labels, own, training.labels, on_training)
            if is_a_copy:
                self._sets[name] = "training"
                self._note_facts()


class Continuation(Resumable):
    """A booster takes no checkpoints. Its model is all its state, so one that was kept can be trained further.

    `rounds_of` gives the rounds of one of the library's boosters, and None for anything else.
    """

    def __init__(self, reporter: FitReporter, fit: BoostedFit, rounds_of: Callable[[Any], int | None]) -> None:
        self._reporter, self._fit, self._rounds_of = reporter, fit, rounds_of
        self._checkpoints = reporter.checkpoints.of_next_fit()
        self._saved = self._checkpoints and self._checkpoints.find()
        self._rounds_asked_for = 0

    def start(self, training: Rows, rounds: int) -> tuple[Any, int] | None:
        """The booster to go on from and the rounds to add, if the fit is to be trained further to so many in all."""
        self._rounds_asked_for = rounds
        if self._checkpoints:
            self._checkpoints.identify(
                {"its rows": "" if training.features.startswith("matrix") else training.features}
            )
        if not self._checkpoints or not self._saved:
            return None
        booster = next(part for part in held_in(self._checkpoints.kept_model()) if self._rounds_of(part))
        done = min(self._rounds_of(booster) or 0, self._saved.state["rounds"])  # It may have stopped early.
        if rounds <= self._saved.state["rounds"]:
            raise no_further(self._fit.result.library, "round", self._saved.state["rounds"])
        self._reporter.next_fit_step += done
        return booster, rounds - done

    def ended(self) -> None:
        if self._checkpoints:
            self._checkpoints.ended(self)

    def is_held_by(self, value: Any) -> bool:
        return self._fit.result.owns(value)

    def save(self, folder: Path) -> Any:
        return {"rounds": self._rounds_asked_for}


def with_a_seed(params: Any, aliases: tuple[str, ...], seed: int | None) -> Any:
    """The library's parameters, as a dict or as pairs, with the run's seed under the first alias if they have none."""
    given = dict(params or {})
    if seed is None or any(given.get(alias) is not None for alias in aliases):
        return params
    if isinstance(params, list):
        return [*params, (aliases[0], seed)]
    return {name: each for name, each in given.items() if name not in aliases} | {aliases[0]: seed}
