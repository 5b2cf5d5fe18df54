"""The source of a sweep that was loaded from its store: the cell from its text, a function from the notebook."""

import importlib
import re
from collections.abc import Collection, Sequence
from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.errors import SetupError
from labtrials.core.revisions import Revision
from labtrials.core.space import Setting
from labtrials.core.trials import TrialRecord
from labtrials.sources.cells.source import CellSource
from labtrials.sources.function import FunctionSource
from labtrials.sources.nested import Arguments, holder_of
from labtrials.sources.source import Source
from labtrials.system.shell import current_shell

_RUN_IT_AGAIN = "run the cell or the lt.sweep call that made it again, which goes on from the stored trials"


def _function(qualified_name: str) -> Any:
    module, _, path = qualified_name.partition(":")
    if "<" in path:
        raise SetupError(f"This sweep ran {path}, which cannot be found by its name. First {_RUN_IT_AGAIN}.")
    try:
        found: Any = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError, ValueError):
        raise SetupError(
            f"This sweep ran {path or 'a function'}, now undefined. Define it, or {_RUN_IT_AGAIN}."
        ) from None
    return found


def _is_only_a_label(revision: Revision, trial: TrialRecord, name: str) -> bool:
    value, axes = trial.params[name], revision.axes
    choices = ((axes[each].dimension, key) for each, key in trial.point.items() if each in axes)
    plain = (
        key for each, key in choices if isinstance(each, Choice) and each.contains(key) and each.option_of(key).plain
    )
    return isinstance(value, str) and value not in list(plain)


def _arguments(
    revision: Revision, trials: Sequence[TrialRecord], names: Collection[str], replaced: Collection[str]
) -> Arguments:
    """Each run gets its own values, so those here only stand in."""
    for name in (name for name in names if name not in replaced):
        if (whole := name.partition(".")[0]) not in replaced and whole != name:
            raise SetupError(f"{name} is part of {whole}, which is not stored. Give that to rerun, or {_RUN_IT_AGAIN}.")
        if whole == name and any(_is_only_a_label(revision, trial, name) for trial in trials if name in trial.params):
            raise SetupError(f"Only the label of {name} is stored. Give rerun the object itself, or {_RUN_IT_AGAIN}.")
    return Arguments({name.partition(".")[0]: Setting(0) for name in names})


def restored_source(revision: Revision, trials: Sequence[TrialRecord], replaced: Collection[str]) -> Source:
    """`replaced` has the names whose values need not come from the store."""
    code = trials[0].code or revision.code
    names = [name for name in trials[0].params if name in revision.space or name in trials[0].point]
    # An earlier release did not note where a function was from.
    definition = re.match(r"(?:@.*\n)*(?:async )?def (\w+)\(.*\n(?:[\s)#].*\n|\n)*\Z", code)
    qualified_name = revision.qualified_name or (definition and f"__main__:{definition[1]}")
    if qualified_name:
        return FunctionSource(_function(qualified_name), _arguments(revision, trials, names, replaced), revision.single)
    if (shell := current_shell()) is None:
        raise SetupError("This sweep is a %%trial cell, which needs a notebook to run in.")
    bare = CellSource(shell, code, Arguments(), None, ())
    names = [name for name in names if not holder_of(name, bare.declared)]  # Those are inside its options.
    given = [name for name in names if name not in bare.declared and name not in bare.own_names()]
    shrunk = next((name for name in names if name not in bare.declared and name in bare.own_names()), None)
    return CellSource(shell, code, _arguments(revision, trials, given, replaced), shrunk, ())
