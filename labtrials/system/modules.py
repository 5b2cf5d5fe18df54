"""Telling installed libraries from the user's own modules, and finding what code refers to."""

import ast
import contextlib
import dis
import functools
import importlib.machinery
import importlib.util
import os
import re
import site
import sys
import sysconfig
import tempfile
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = tuple(
    os.path.normcase(os.path.join(folder, ""))
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        site.getusersitepackages(),
        os.path.dirname(os.path.dirname(__file__)),
    )
)


def is_library_file(path: str) -> bool:
    path = os.path.normcase(path)
    return path.startswith((*_LIBRARY_FOLDERS, "<frozen")) or "site-packages" in path or "dist-packages" in path


def is_library(name: str | None) -> bool:
    """Whether a module is installed, as opposed to being the user's to edit. Imports nothing."""
    top = (name or "__main__").partition(".")[0]
    if top == "__main__":
        return False
    try:
        spec = importlib.util.find_spec(top)
    except ImportError:
        return False
    except ValueError:  # Made in memory by an extension, so there is no file for the user to edit.
        return True
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return all(is_library_file(str(place)) for place in places)


def is_users_module(name: str | None) -> bool:
    return name != "__main__" and name in sys.modules and not is_library(name)


@functools.lru_cache(maxsize=4096)
def global_reads(code: types.CodeType) -> frozenset[str]:
    """The global names that a function, or any function inside it, reads."""
    names = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return frozenset(names.union(*(global_reads(each) for each in code.co_consts if isinstance(each, types.CodeType))))


@functools.lru_cache(maxsize=4096)
def imported_by(code: types.CodeType) -> tuple[str, ...]:
    """The modules that a function imports in its body."""
    return tuple(each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME" and each.argval)


@functools.lru_cache(maxsize=4096)
def named_in_strings(code: types.CodeType) -> frozenset[str]:
    """The globals that a function may read through `eval`, `globals()` or the `@name` of a data frame's query."""
    if not {"eval", "exec", "globals"}.isdisjoint(global_reads(code)):
        pattern = r"\w+"
    else:
        pattern = r"(?<=@)\w+" if not {"eval", "query"}.isdisjoint(code.co_names) else "(?!)"
    own = {word for each in code.co_consts if isinstance(each, str) for word in re.findall(pattern, each)}
    inner = (named_in_strings(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(own.union(*inner).difference(code.co_varnames, code.co_cellvars, code.co_freevars))


def home_of(value: Any) -> str | None:
    """The name of the module that a value is, or that it or its class comes from."""
    if isinstance(value, types.ModuleType):
        return str(value.__name__)
    home = value.__module__ if isinstance(value, type | types.FunctionType) else type(value).__module__
    return home if isinstance(home, str) else None


def package_of(value: Any) -> str:
    return (home_of(value) or "").partition(".")[0]


def with_users_imports(names: Iterable[str]) -> list[str]:
    """These modules, and what the user's own among them have imported."""
    found = list(dict.fromkeys(names))
    for name in found:
        if is_users_module(name):
            homes = {home_of(value) for key, value in vars(sys.modules[name]).items() if not key.startswith("__")}
            found += sorted(home for home in homes if home and home not in found)
    return found


def source_files(names: Iterable[str]) -> dict[str, bytes]:
    """The Python files of the user's own modules and packages, for a machine that does not have them."""
    files: dict[str, Path] = {}
    for top in {name.partition(".")[0] for name in names} - {"__main__"}:
        if spec := importlib.util.find_spec(top):
            for folder in map(Path, spec.submodule_search_locations or ()):
                files |= {f"{top}/{path.relative_to(folder).as_posix()}": path for path in folder.rglob("*.py")}
            if spec.submodule_search_locations is None and (spec.origin or "").endswith(".py"):
                files[f"{top}.py"] = Path(spec.origin or "")
    return {name: path.read_bytes() for name, path in files.items()}


def install_files(files: dict[str, bytes]) -> None:
    """In a worker, whose temporary folder goes with it."""
    if files:
        sys.path.insert(0, folder := tempfile.mkdtemp(prefix="modules-"))
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)


def _bodies(code: types.CodeType) -> Iterator[tuple[Any, ...]]:
    """Of it and the functions in it, whatever lines they stand on."""
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    yield code.co_name, code.co_code, code.co_names, repr([each for each in code.co_consts if each not in inner])
    for each in inner:
        yield from _bodies(each)


def is_as_in_its_file(module: types.ModuleType, tree: Any) -> bool:
    """Whether the functions that it has in memory are those of this syntax tree."""
    try:
        in_the_file = set(_bodies(compile(tree, "", "exec", dont_inherit=True)))
    except (SyntaxError, TypeError, ValueError):
        return False
    members = [*vars(module).values()]
    members += [each for kind in members if isinstance(kind, type) for each in vars(kind).values()]
    codes = (each.__code__ for each in members if isinstance(each, types.FunctionType))
    return all(in_the_file.issuperset(_bodies(code)) for code in codes if code.co_filename == module.__file__)


def files_in_memory(names: Iterable[str]) -> dict[str, bytes]:
    """The text of each of the user's modules among these, and of the imported ones in their packages, by its path."""
    tops = {name.partition(".")[0] for name in names} - {"__main__"}
    paths = [
        getattr(module, "__file__", None)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in tops
    ]
    paths += [spec.origin for top in tops - sys.modules.keys() if (spec := importlib.util.find_spec(top))]
    return {path: Path(path).read_bytes() for path in paths if path and path.endswith(".py") and os.path.exists(path)}


def import_as_they_were(files: dict[str, bytes]) -> None:
    """In a worker, so that an edit while the sweep runs does not reach its later trials."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def as_it_was(self: Any, name: str) -> Any:
        text = files.get(self.get_filename(name))
        return get_code(self, name) if text is None else self.source_to_code(text, self.get_filename(name))

    if files:
        loader.get_code = as_it_was


def imports_in(module: ast.AST) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def closure_of(function: types.FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is empty.
            values.append(cell.cell_contents)
    return values
