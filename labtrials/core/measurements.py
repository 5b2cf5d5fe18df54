"""What is known about a number that a trial came to. `scoring/rules.py` picks the score by these facts alone."""

import math
from dataclasses import dataclass
from typing import Literal

SCORING_RULES = 2
"""It rises when the same trial could get another score, so that a stored sweep never mixes the two."""

Data = Literal["validation", "test", "training", "unknown"]

Role = Literal["loss", "stand-in", "metric", "part"]
"""A whole loss, a measure taken in case parameters change that loss, any other metric, or one term of a loss."""

Targets = tuple[str, str, float]
"""Of the validation targets: a digest of their order by size, a digest of their values, and their spread."""


@dataclass(frozen=True)
class Measurement:
    value: float = math.nan
    """For the model that the trial is left with."""
    data: Data = "unknown"
    role: Role = "metric"
    maximize: bool | None = None
    """None if nobody has said, and its name does not tell."""
    monitored: int = 0
    """2 if the user's callbacks stop the fit or pick its weights by it, and 1 if they only follow it."""
    tracked: bool = False
    """A library computed it, and not the user's own code."""
    scale: str = ""
    """The settings that change its value for the same predictions, in words: class weights, a penalty, a power."""
    targets: Targets | None = None
    origin: str = ""
    """Which weights it measured, in words that follow its name."""
    doubt: str = ""
    """Why the value cannot be trusted, as a clause. A sweep that needs it asks."""
    spans: tuple[tuple[float, float], ...] = ()
    """The first and last step of each fit that counts, if others logged under its name too."""
