"""`lt.suggest`: a value for a parameter that the trial asks for as it runs, with no question to the kernel."""

import contextlib
import random
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from labtrials.core import templates
from labtrials.core.dimensions import SUGGEST_FORM, Choice, Dimension
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.labels import shown_as
from labtrials.core.messages import Suggested
from labtrials.core.nearest import nearest_keys
from labtrials.core.space import MOST_PARAMETERS
from labtrials.core.suggestions import Hint, follow, ignored_in_a_baseline, near_the_middle
from labtrials.integrations.spaces.first_trials import recognised
from labtrials.worker.reporting import Reporter

_LONGEST_DIMENSION = 1_000_000
_FOR_TWO_SPACES = (
    "Call lt.space once. To replace a range, give it the new one: lt.space(..., name=...). For several models, give it "
    "the estimator that holds them: model.set_params(**lt.space(model))."
)


class _Drawn(NamedTuple):
    value: Any
    dimension: str
    site: str | None


class Suggestions:
    """`supplied` has values by name, which go before the search's."""

    def __init__(self, reporter: Reporter, supplied: Mapping[str, Any]) -> None:
        self._reporter, self._spec, self._params = reporter, reporter.spec, reporter.trial.params
        self._hints: dict[str, Hint] = self._spec.hints | {name: ("fixed", each) for name, each in supplied.items()}
        from_the_user = ("start", "fixed") if self._spec.unseen == "baseline" else ("start",)
        self._asked_for = [*supplied, *(name for name, (kind, _) in self._spec.hints.items() if kind in from_the_user)]
        self._drawn: dict[str, _Drawn] = {}
        self._lock = threading.RLock()
        self.used: dict[int, Dimension] = {}
        """The dimensions that were drawn from, by their ids."""

    def value(self, name: str, dimension: Dimension, site: str | None = None) -> Any:
        """`site` is where in a cell the dimension stands, if it is named by what receives it."""
        with self._lock:
            if name in self._spec.params and site is None:
                self._refuse_another(name, self._spec.declared.get(name, repr(dimension)), dimension)
                self.used[id(dimension)] = dimension
                return self._as_given(dimension, self._params[name])
            if name not in self._drawn and name not in self._spec.params:
                self._drawn[name] = _Drawn(self._draw(name, dimension), repr(dimension), site)
            drawn = self._drawn.get(name)
            if drawn is None or (site != drawn.site and site and drawn.site):
                other = f"the one at {drawn.site}" if drawn else "another parameter"
                way_out = _FOR_TWO_SPACES if dimension.usual else SUGGEST_FORM
                raise SetupError(f"The dimension at {site} is named {name!r}, and so is {other}. {way_out}")
            self._refuse_another(name, drawn.dimension, dimension)
            return drawn.value

    def values(self, space: Mapping[str, Any], site: str) -> dict[str, Any]:
        """Draws a whole dict. The search has no hints until a trial has shown it one, so a known family's stand in."""
        dimensions = {name: each for name, each in space.items() if isinstance(each, Dimension)}
        known = recognised(dimensions) if self._spec.unseen in ("middle", "draw") else None
        for setting in known.first_trials[self._spec.number :][:1] if known else ():
            for name, key in nearest_keys(dimensions, setting).items():
                self._hints.setdefault(name, ("key", key))
        return {name: self.value(name, each, site) if name in dimensions else each for name, each in space.items()}

    def _hint_for(self, name: str, dimension: Dimension) -> Hint:
        """Where a baseline leaves out a parameter of `lt.space`, it means the library's default."""
        usual = dimension.usual
        if name in self._hints or self._spec.unseen != "baseline" or usual is None:
            return self._hints.get(name, ("key", None))
        alias = next((alias for alias in usual.aliases if alias in self._asked_for), None)
        if alias is None:
            return "fixed", usual.value
        self._asked_for.remove(alias)
        return self._hints[alias]

    @staticmethod
    def _refuse_another(name: str, first: str, dimension: Dimension) -> None:
        if first != repr(dimension):
            raise SetupError(
                f"This trial has drawn {name!r} from {first:.200}, and now asks for it from "
                f"{dimension!r:.200}. {SUGGEST_FORM}"
            )

    def _draw(self, name: str, dimension: Dimension) -> Any:
        if len(self._drawn) >= MOST_PARAMETERS:
            raise SetupError(f"A trial can have {MOST_PARAMETERS:,} parameters. Tune a few, and compute the others.")
        if len(repr(dimension)) > _LONGEST_DIMENSION:
            raise SetupError(f"The options of {name!r} take over 1 MB to write. Look one up by an lt.integer.")
        self.used[id(dimension)] = dimension
        if not all(self._holds(name, *each) for each in (dimension.when or {}).items()):
            self.record(name, None, None, dimension, active=False)
            return None
        kind, given = hint = self._hint_for(name, dimension)
        if kind == "fixed":
            value, key = self._as_given(dimension, given), shown_as(given)
            with contextlib.suppress(SetupError):
                key = dimension.key_for(given) if isinstance(dimension, Choice) else key
        else:
            key = (
                self._checked(name, dimension, hint)
                if kind in ("start", "earlier")
                else self._searched(name, dimension, hint)
            )
            value = dimension.value_of(key)
        self.record(name, value, key, dimension)
        if isinstance(dimension, Choice) and dimension.contains(key) and (inside := dimension.option_of(key).inside):
            names = dimension.names_inside(name, key)
            drawn = {path: self.value(names[path], inner) for path, inner in inside.items()}
            self._params[name] = value = templates.filled(value, drawn)
        return value

    def record(self, name: str, value: Any, key: Any, dimension: Dimension, active: bool = True) -> None:
        self._params[name] = value
        self._reporter.send(Suggested(name, key, dimension.keys_only(), active))

    def _holds(self, name: str, parent: str, wanted: Any) -> bool:
        if parent not in self._params:
            known = did_you_mean(str(parent), self._params)
            raise SetupError(f"The when= of {name!r} names {parent!r}, which this trial has not drawn.{known}")
        options = [wanted, *(wanted if isinstance(wanted, list | tuple | set | range) else ())]
        return shown_as(self._params[parent]) in map(shown_as, options)

    @staticmethod
    def _as_given(dimension: Dimension, value: Any) -> Any:
        """A label stands for its option, since that is all that `params` has of one."""
        if isinstance(value, str) and isinstance(dimension, Choice):
            with contextlib.suppress(SetupError):
                return dimension.value_of(dimension.key_for(value))
        return value

    @staticmethod
    def _checked(name: str, dimension: Dimension, hint: Hint) -> Any:
        try:
            return dimension.key_for(hint[1])
        except SetupError as error:
            if hint[0] == "start":
                raise SetupError(f"start_from: {name}: {error}") from None
            raise SetupError(f"{name} has another range now: {error} Give rerun a value for it too.") from None

    def _searched(self, name: str, dimension: Dimension, hint: Hint) -> Any:
        spec = self._spec
        if spec.unseen == "baseline":
            raise SetupError(
                f"The baseline has no value for {name!r}. Add the one that you would have used."
                f"{did_you_mean(name, self._asked_for)}"
            )
        if spec.unseen == "refuse":
            raise SetupError(
                f"lt.suggest({name!r}, ...) has no value, since this is no search of labtrials' own. "
                f"Give lt.run or rerun one, as in {{{name!r}: ...}}, or search with lt.sweep(fn)."
                f"{did_you_mean(name, self._asked_for)}"
            )
        # From the trial's seed and not the run's, so that all its repeats have one setting.
        unit = random.Random(f"{spec.setting_seed}/{name}").random()
        unit = near_the_middle(dimension, unit) if spec.unseen == "middle" else unit
        return follow(hint if name in self._hints else None, dimension, unit)

    def warn_of_unreached(self) -> None:
        unreached = [name for name in self._asked_for if name not in self._drawn]
        if self._spec.unseen == "baseline":
            if unreached and self._spec.repeat == 0:
                self._reporter.warn(ignored_in_a_baseline(unreached))
            return
        for name in unreached:
            hint = did_you_mean(name, self._drawn)
            self._reporter.warn(f"A value was given for {name!r}, but the trial never asked for it.{hint}")


running: Suggestions | None = None


@contextlib.contextmanager
def for_a_run(reporter: Reporter, supplied: Mapping[str, Any]) -> Iterator[Suggestions]:
    global running
    running, Dimension.in_a_trial = Suggestions(reporter, supplied), True
    try:
        yield running
    finally:
        running, Dimension.in_a_trial = None, False


def at_site(name: object, dimension: Any, site: str | None) -> Any:
    """What a dimension in a cell is compiled to, if only running the cell tells its range or whether it is reached."""
    if running is None:
        raise SetupError(
            f"lt.suggest({name!r}, ...) works only inside a trial. Search with lt.sweep(fn) or in a %%trial cell, "
            "and run the best setting again with lt.run(fn, sweep.best.params)."
        )
    if not isinstance(dimension, Dimension):
        raise SetupError(
            f"lt.suggest({name!r}, ...) takes lt.uniform, lt.loguniform, lt.integer or lt.choice, "
            f"and not {type(dimension).__name__}. In a %%trial cell, a dimension that is assigned is drawn there."
        )
    return running.value(str(name), dimension, site)


def at_space_site(space: Mapping[str, Any], site: str) -> dict[str, Any]:
    """What a call of `lt.space` in a cell is compiled to, and a dict of dimensions that the cell unpacks."""
    assert running
    return running.values(space, site)


def suggest(name: str, dimension: Any) -> Any:
    """This trial's value for a parameter, as in `lt.suggest(f"units_{i}", lt.integer(8, 256))`.

    It works in any function or module. Asked again in the same trial, it gives the same value.
    """
    if not isinstance(name, str) or not name:
        raise SetupError("lt.suggest takes a name first, as in lt.suggest('units', lt.choice([32, 64])).")
    return at_site(name, dimension, None)
