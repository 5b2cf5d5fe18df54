"""The errors that users see."""

import difflib
from collections.abc import Iterable


class LabtrialsError(Exception):
    """The base of all of labtrials' errors. Its message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of our own frames, which would only bury the message.
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class SetupError(LabtrialsError, ValueError):
    """The sweep cannot start as it was asked for."""


class UnknownOptionError(SetupError, TypeError):
    """Also a TypeError, as any unknown keyword argument is."""


class TrialError(LabtrialsError):
    """A single run failed, or a sweep has nothing but failures to show."""


class StoreError(LabtrialsError):
    """A stored sweep or artifact cannot be read or written."""


class LabtrialsWarning(UserWarning):
    """Something about a sweep that its user should know."""


class Pruned(BaseException):
    """Raised in a trial, it ends that as `pruned`. It is no Exception, so `except Exception` lets it through."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest spelling; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
