"""Reading the line of `%%trial` as people type it."""

import re
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.options import SWITCHES, check_name

MAGIC_ONLY = ("space", "explore")

_TOKEN = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+|["']""")
_OPTION = re.compile(r"(?:--|-(?=[A-Za-z])|[\u2013\u2014]+)([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_KEYWORD = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SEVERAL_WORDS = ("memory", "trial_timeout", "stall", "budget", "keep", "gpus")
_VALUE_OPTIONAL = ("maximize", "minimize")
_YES_OR_NO = ("true", "false", "yes", "no", "on", "off")


def spell(option: str) -> str:
    return "-n" if option == "n" else f"--{option.replace('_', '-')}"


def _unquoted(token: str) -> str:
    if token in ("'", '"'):
        raise SetupError(f"The %%trial line has a {token} that is never closed.")
    return re.sub(r"""(["'])(.*?)\1""", r"\2", token)


def _option_in(token: str) -> tuple[str, list[str]] | None:
    if glued := re.fullmatch(r"-n(\d+)", token):
        return "n", [glued[1]]
    match = _OPTION.fullmatch(token) or _KEYWORD.fullmatch(token)
    if not match:
        return None
    name = match[1].replace("-", "_").replace("imise", "imize")
    return name, [_unquoted(match[2])] if match[2] else []


def parse_line(line: str) -> dict[str, Any]:
    """Option names to their text, or to True. The sweep's name is under `name`."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for token in _TOKEN.findall(line):
        if token.startswith("#"):
            break
        if group := _option_in(token):
            check_name(group[0], spell, MAGIC_ONLY)
            groups.append(group)
        elif token != "=":
            groups[-1][1].append(_unquoted(token))
    given: dict[str, Any] = {}
    loose = groups[0][1]
    for option, words in groups[1:]:
        value, rest = _take_value(option, words)
        loose += rest
        if option in given and option != "keep":
            raise SetupError(f"{spell(option)} is given twice. Keep one.")
        given[option] = f"{given[option]},{value}" if option in given else value
    if len(loose) + ("name" in given) > 1:
        raise SetupError(f"{loose[-1]!r} is neither an option nor its value, and a sweep has one name. See %%trial?")
    return given | ({"name": loose[0]} if loose else {})


def _take_value(option: str, words: list[str]) -> tuple[Any, list[str]]:
    if option in (*SWITCHES, "explore"):
        explicit = words and words[0].lower() in _YES_OR_NO
        return (words[0], words[1:]) if explicit else (True, words)
    if not words:
        if option in _VALUE_OPTIONAL:
            return True, []
        raise SetupError(f"{spell(option)} needs a value. See %%trial?")
    if option in _SEVERAL_WORDS:
        return " ".join(words).rstrip(","), []
    if option in _VALUE_OPTIONAL and words[0] == "True":
        return True, words[1:]
    return words[0].rstrip(","), words[1:]
