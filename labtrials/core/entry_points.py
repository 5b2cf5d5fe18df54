"""Which options each entry point takes. It takes whole groups, and refuses any other option by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.options import check_name

RUN_OPTIONS = (
    *("memory", "trial_timeout", "stall", "shrink", "keep", "parse", "profile", "seed", "repeats", "score_at"),
    *("workers", "isolation", "gpus", "gpus_per_trial", "client"),
)
GOAL_OPTIONS = ("minimize", "maximize", "require")
SEARCH_OPTIONS = ("n", "search", "start_from", "baseline", "learn_from", "prune", "patience")
STORE_OPTIONS = ("name", "store", "resume", "keep_best")
CONTROL_OPTIONS = ("budget", "background", "detach", "callback")
_ALL_BUT_THE_SEARCH = RUN_OPTIONS + GOAL_OPTIONS + STORE_OPTIONS + CONTROL_OPTIONS


def _asks_for_nothing(option: str, value: Any) -> bool:
    return value is None or value is False or (option == "n" and str(value) == "1")


@dataclass(frozen=True)
class EntryPoint:
    name: str
    takes: tuple[str, ...] = _ALL_BUT_THE_SEARCH + SEARCH_OPTIONS
    advice: str = ""
    """What to do about an option of a group that it does not take."""
    exceptions: Mapping[str, str] = field(default_factory=dict)
    """The options of its groups that it refuses all the same, each with what to write in its place."""

    def check(self, given: Mapping[str, Any]) -> None:
        for option, value in given.items():
            check_name(option)
            if option in self.exceptions:
                raise SetupError(f"{self.name} does not take {option}. {self.exceptions[option]}")
            if option not in self.takes and not _asks_for_nothing(option, value):
                raise SetupError(f"{self.name} does not take {option}. {self.advice}")


RUN = EntryPoint("lt.run", _ALL_BUT_THE_SEARCH, "It runs one setting. To search, use lt.sweep. For seeds, use repeats.")
RERUN = EntryPoint("rerun", RUN_OPTIONS, f"It takes {', '.join(RUN_OPTIONS)}.")
_TO_EXTEND = tuple(option for option in RUN_OPTIONS if option not in ("seed", "repeats", "shrink"))
EXTEND = EntryPoint("extend", _TO_EXTEND, f"It takes {', '.join(_TO_EXTEND)}.")
FMIN = EntryPoint(
    "lt.fmin",
    exceptions={
        "n": "Use max_evals.",
        "search": "Use algo.",
        "start_from": "Use points_to_evaluate.",
        "baseline": "Use points_to_evaluate, or lt.sweep.",
        "budget": "Use timeout.",
        "minimize": "fmin minimises the loss that fn returns.",
        "maximize": "fmin minimises the loss that fn returns: negate it.",
        **dict.fromkeys(("background", "detach"), "fmin returns its result, so it has to wait. Use lt.sweep."),
        "repeats": "hyperopt has one result for each point. Use lt.sweep.",
        "require": "fmin goes by the loss alone. Use lt.sweep.",
        "learn_from": "Give it the earlier trials=, or use lt.sweep.",
        "patience": "Use early_stop_fn.",
        "score_at": "fmin minimises the loss that fn returns.",
        "shrink": "It would change a point behind hyperopt's back. Use lt.sweep.",
    },
)
OPTIMIZE = EntryPoint(
    "lt.optimize",
    exceptions={
        "n": "Use n_trials.",
        "baseline": "Use study.enqueue_trial, or lt.sweep.",
        "budget": "Use timeout.",
        "minimize": "The study has the direction.",
        "maximize": "The study has the direction.",
        "score_at": "The study gets what the objective returns.",
        "patience": "Call study.stop() in a callback.",
        "repeats": "A study has one result for each trial. Use lt.sweep.",
        **dict.fromkeys(("background", "detach"), "The study is served while this waits. Use lt.sweep."),
        "shrink": "It would change a parameter behind the study's back. Use lt.sweep.",
    },
)
