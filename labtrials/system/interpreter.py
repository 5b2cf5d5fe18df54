"""Starting a fresh Python that finds the same modules as this one."""

import sys


def python_command(module: str, function: str, *arguments: str | int | None) -> list[str]:
    # With -c, `__main__` stays empty for the notebook's variables, and a script is never run a second time.
    code = f"import sys; sys.path[:] = sys.argv[1:]; __import__({module!r}, fromlist='_').{function}(*{arguments!r})"
    return [sys.executable, "-c", code, *map(str, sys.path)]
