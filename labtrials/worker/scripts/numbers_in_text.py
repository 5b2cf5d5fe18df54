"""Finding the number after a name in what a program prints."""

import re
from collections.abc import Sequence

from labtrials.core.errors import SetupError
from labtrials.scoring.names import data_of

_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ASIDE = r" ?[(\[][^()\[\]]{1,30}[)\]](?= ?[:=])"  # As in "loss [3/10]: 0.5".
_WRAPPER = r"\b(?:tensor|np\.float\d+|tf\.Tensor|[Aa]rray)\b"
_BETWEEN = rf"""(?:{_ASIDE})?(?:[ \t:='"(\[|]|\bis\b|{_WRAPPER}){{1,12}}"""
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?"
_NUMBER = rf"[-+]?(?:(?P<grouped>{_GROUPED})|(?:\d+[.,]\d+|\d+\.?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf)\b)"
_WORD_BEFORE = re.compile(r"([A-Za-z]+) +$")
_RECORDS = ("best", "min", "max", "lowest", "highest", "previous", "prev")
_LONGEST_LINE = 100_000


class NumbersInText:
    """A progress bar counts once, as it stands when its line ends."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = sorted(names, key=len, reverse=True)  # So that "val loss" is not taken for "loss".
        spellings = "|".join(f"({'[ _]+'.join(map(re.escape, re.split('[ _]+', name)))})" for name in self._names)
        self._pattern = re.compile(
            rf"(?<![\w/])(?<!\w[.-])(?:{spellings})(?P<between>{_BETWEEN})(?P<number>{_NUMBER})", re.I
        )
        self._unfinished = ""
        self._with_a_sign: set[str] = set()
        self._rows: dict[str, str] = {}
        """For each name, the word such as "train" or "val" that has stood before it."""

    def feed(self, text: str) -> list[dict[str, float]]:
        """The numbers of each line that is now whole and has any."""
        *lines, rest = (self._unfinished + text).split("\n")
        self._unfinished = rest[-_LONGEST_LINE:]
        return list(filter(None, map(self._numbers, lines)))

    def _is_prose(self, name: str, between: str) -> bool:
        """After "val_loss: 0.3", the 3 in "no gain in val_loss 3 epochs in a row" is no value."""
        if ":" in between or "=" in between:
            self._with_a_sign.add(name)
            return False
        return name in self._with_a_sign

    def _numbers(self, line: str) -> dict[str, float]:
        drawn = re.split("[\r\b]+", _ESCAPE_CODE.sub("", line))
        line, found = next((part for part in reversed(drawn) if part.strip()), ""), {}
        for match in self._pattern.finditer(line):
            name = next(name for name, spelt in zip(self._names, match.groups(), strict=False) if spelt)
            before = _WORD_BEFORE.search(line[max(0, match.start() - 20) : match.start()])
            word = before[1].lower() if before else ""
            if word in _RECORDS or self._is_prose(name, match["between"]):
                continue
            if name in found or (data_of(word) != "unknown" and self._rows.setdefault(name, word) != word):
                raise SetupError(
                    f"parse finds two kinds of {name}, as in the line {line.strip()!r:.200}. "
                    f"Give each with the word before it, as in parse='train {name}, val {name}'."
                )
            found[name] = float(match["number"].replace(",", "" if match["grouped"] else "."))
        return found
