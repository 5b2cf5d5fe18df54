"""The settings that a search begins with, if its space is that of a known family of models.

A space is known by its parameters' names, so one that the user wrote by hand gains from them as a ready-made one does.
"""

import collections
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from labtrials.core.dimensions import Dimension
from labtrials.integrations.spaces.families import FAMILIES, Family
from labtrials.integrations.spaces.learnt_settings import FIRST_TRIALS

_TELLING_NAMES = 3
"""Fewer names, such as `alpha` or `learning_rate`, could be any model's. They count only with the family's ranges."""


class Recognised(NamedTuple):
    family: Family
    names: Mapping[str, str]
    """The family's own name for each of the space's parameters that it has."""

    @property
    def first_trials(self) -> list[dict[str, Any]]:
        """Their values are under the space's names, and may lie outside its ranges."""
        settings = (dict(zip(self.family.parameters, row, strict=True)) for row in FIRST_TRIALS[self.family.name])
        return [{name: setting[own] for name, own in self.names.items()} for setting in settings]


def recognised(dimensions: Mapping[str, Dimension]) -> Recognised | None:
    """Parameters may lie in a pipeline's step or in a config. Of several such models, the best known is taken."""
    groups: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in (name for name, dimension in dimensions.items() if dimension.size != 1):
        last_part = re.split(r"__|\.", name)[-1]
        groups[name.removesuffix(last_part)][name] = last_part
    best, best_likeness = None, (0, 0)
    for group in groups.values():
        for family in FAMILIES:
            found = {name: family.parameter_called(last_part) for name, last_part in group.items()}
            names = {name: own for name, own in found.items() if own}
            same_ranges = sum(
                repr(dimensions[name]) == repr(family.parameters[own].dimension) for name, own in names.items()
            )
            is_telling = len(names) >= max(_TELLING_NAMES, len(group) / 2) or same_ranges >= len(group) / 2
            if is_telling and (len(names), same_ranges) > best_likeness:
                best, best_likeness = Recognised(family, names), (len(names), same_ranges)
    return best
