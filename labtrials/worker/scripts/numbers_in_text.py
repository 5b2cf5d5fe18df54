"""Finding the number after a name in what a program prints."""

import re
from collections.abc import Sequence

from labtrials.core.errors import SetupError

_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BETWEEN = r"""(?:[ \t:='"(\[|]|\bis\b|\b(?:tensor|np\.float\d+|tf\.Tensor|[Aa]rray)\b){1,12}"""
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?"
_NUMBER = rf"[-+]?(?:(?P<grouped>{_GROUPED})|(?:\d+[.,]\d+|\d+\.?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf)\b)"
_LONGEST_LINE = 100_000


class NumbersInText:
    """A progress bar counts once, as it stands when its line ends."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = sorted(names, key=len, reverse=True)  # So that "val loss" is not taken for "loss".
        spellings = "|".join(f"({'[ _]+'.join(map(re.escape, re.split('[ _]+', name)))})" for name in self._names)
        self._pattern = re.compile(rf"(?<![\w/])(?<!\w[.-])(?:{spellings}){_BETWEEN}(?P<number>{_NUMBER})", re.I)
        self._unfinished = ""

    def feed(self, text: str) -> list[dict[str, float]]:
        """The numbers of each line that is now whole and has any."""
        *lines, rest = (self._unfinished + text).split("\n")
        self._unfinished = rest[-_LONGEST_LINE:]
        return list(filter(None, map(self._numbers, lines)))

    def _numbers(self, line: str) -> dict[str, float]:
        drawn = re.split("[\r\b]+", _ESCAPE_CODE.sub("", line))
        line, found = next((part for part in reversed(drawn) if part.strip()), ""), {}
        for match in self._pattern.finditer(line):
            name = next(name for name, spelt in zip(self._names, match.groups(), strict=False) if spelt)
            if name in found:
                raise SetupError(
                    f"parse finds {name} twice in the line {line.strip()!r:.200}. "
                    f"Give each with the word before it, as in parse='train {name}, val {name}'."
                )
            found[name] = float(match["number"].replace(",", "" if match["grouped"] else "."))
        return found
