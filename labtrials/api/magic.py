"""The `%%trial` cell magic."""

import ast
import asyncio
import contextlib
import dataclasses
import keyword
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand

from labtrials.api import option_help, warming
from labtrials.api.magic_line import TAKE_VARIABLES, parse_line, spell
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.options import SEARCHES, read_option, read_options
from labtrials.system import interrupts
from labtrials.system.shell import main_namespace

_PLAIN_CALL = "get_ipython().run_cell_magic('trial', "
_AWAITED_CALL = "await get_ipython().magics_manager.registry['TrialMagics'].awaited("


def _callers_locals() -> Mapping[str, Any]:
    """Of the function that called `run_cell_magic`, if one did."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next((frame.f_back for frame in frames if frame.f_code.co_name == "run_cell_magic"), None)
    return caller.f_locals if caller and caller.f_globals is main_namespace() else {}


def _variable(option: str, name: str, variables: Mapping[str, Any]) -> Any:
    if name not in variables:
        hint = did_you_mean(name, variables)
        raise SetupError(f"{spell(option)} takes the name of a variable, and there is no {name!r}.{hint}")
    return variables[name]


def _literal(option: str, text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise SetupError(f"{spell(option)} takes a variable or plain data, and {text:.80} is neither.") from None


def _warm_start_sources(words: list[str], variables: Mapping[str, Any]) -> Any:
    """A name is a variable's if there is one, and else that of a stored sweep."""
    names = re.findall(r"[^\s,\[\]$\{\}]+", " ".join(words))
    found = [variables.get(name, name) for name in names]
    return found[0] if len(found) == 1 else [e for each in found for e in (each if type(each) is list else [each])]


@magics_class
class TrialMagics(Magics):
    shell: Any

    @no_var_expand
    @cell_magic
    @option_help.with_the_lines_options
    def trial(self, line: str, cell: str) -> None:
        """Run this cell in a worker process: once, or as a sweep if it declares parameters.

            %%trial mlp -n 30 --minimize val_loss --memory 2GB --keep model
            units = lt.choice([32, 64, 128])
            lr = lt.loguniform(1e-4, 1e-1)
            model = build(units, lr)
            model.fit(X, y, validation_split=0.2, epochs=20)

        A dimension is a parameter wherever a variable, key or keyword names it: lt.uniform, lt.loguniform,
        lt.integer, lt.choice or hyperopt's hp.*. Elsewhere, use lt.suggest(name, dimension). The name after
        %%trial, if any, is bound to the Sweep, which is stored on disk. Nothing else in the kernel changes.
        {name} and $name on this line are expanded.
        """
        from labtrials.ui import console

        with self._started(line, cell) as study:
            if study:
                console.wait(study)
        if study:
            study.raise_error()

    async def awaited(self, line: str, cell: str) -> None:
        """The same, but the kernel handles the dashboard's clicks while it waits."""
        study = None
        try:
            try:
                with interrupts.at_once(), self._started(line, cell) as study:
                    from labtrials.ui import console
            except KeyboardInterrupt:  # Told in the same way as a later one.
                raise asyncio.CancelledError from None
            if study:
                await console.wait_awake(study)
                study.raise_error()
        except asyncio.CancelledError:
            if study:  # It may have come after the start and before the wait, where neither stops the sweep.
                study.stop()
            interrupt: Any = KeyboardInterrupt()
            interrupt._render_traceback_ = lambda: ["KeyboardInterrupt: the finished trials are kept."]
            raise interrupt from None

    @contextlib.contextmanager
    def _started(self, line: str, cell: str) -> Iterator[Any]:
        """Gives the study to wait for, if any."""
        from labtrials.api import functions
        from labtrials.api.results import sweep_of
        from labtrials.sources.cells.source import CellSource
        from labtrials.sources.nested import is_a_config, read_arguments
        from labtrials.ui import console

        if {"--help", "-h"}.intersection(line.partition("#")[0].split()):
            print(TrialMagics.trial.__doc__)
            yield None
            return
        variables = {**self.shell.user_ns, **_callers_locals()}
        given = parse_line(line, variables)
        for option in TAKE_VARIABLES:
            named = given.get(option)
            is_variable = named and (named[0] == "$" or (named.lower() not in SEARCHES and named in variables))
            if option == "baseline" and str(named).lower() in ("true", "false", "on", "off"):
                continue
            if named and option in ("start_from", "baseline") and named[0] in "[{":
                given[option] = _literal(option, named)
            elif named and (option != "search" or is_variable):
                given[option] = _variable(option, named.lstrip("$"), variables)
                if option == "space" and is_a_config(given[option]):  # The cell gets it, filled in, under its name.
                    given[option] = {named.lstrip("$"): given[option]}
        if names := given.get("learn_from"):
            given["learn_from"] = _warm_start_sources(names, variables)
        space, explore = given.pop("space", {}), read_option("resume", given.pop("explore", False))
        options = read_options(given)
        self._check_name(options.name)
        source = CellSource(self.shell, cell, read_arguments(space), options.shrink, options.keep)
        if source.only_suggests and options.n == len(options.start_from) == 1:
            source, options = source.once_with(options.start_from[0]), dataclasses.replace(options, start_from=())
        with functions.started(source, options, trials=0 if explore else None) as study:
            sweep = sweep_of(study)
            if options.name:
                self.shell.user_ns[options.name] = sweep
            console.attend(study, show=not explore)
            if explore:
                from IPython.display import display

                console.wait(study)
                display(sweep.explore())
            yield None if explore or options.background else study

    def _check_name(self, name: str | None) -> None:
        from labtrials.api.results import Sweep

        if name is None:
            return
        if not name.isidentifier() or keyword.iskeyword(name):
            raise SetupError(f"{name!r} cannot name a sweep, because it becomes a variable. Use letters, digits and _.")
        if name in self.shell.user_ns and not isinstance(held := self.shell.user_ns[name], Sweep):
            raise SetupError(
                f"{name} already holds a {type(held).__name__}, which the sweep would replace. "
                f"Choose another name, or run `del {name}` first."
            )


def _await_the_magic(lines: list[str]) -> list[str]:
    """Only for the cell that ipykernel itself is about to run. Under `%%time`, say, nothing could await it."""
    if len(lines) == 1 and lines[0].startswith(_PLAIN_CALL):
        caller = sys._getframe(2)
        shell = getattr(caller.f_locals.get("self"), "shell", None)
        if caller.f_code.co_name == "do_execute" and getattr(shell, "autoawait", False):
            return [_AWAITED_CALL + lines[0].removeprefix(_PLAIN_CALL)]
    return lines


def _too_far_down(_: str) -> None:
    """Run this cell in a worker process. It has to be the cell's first line."""
    raise SetupError(
        "%%trial has to be the first line of its cell. Move it up: comments and imports can go below it, "
        "and %load_ext in an earlier cell."
    )


def load(shell: Any) -> None:
    # Below other lines, IPython takes `%%trial` for a line magic of this name.
    shell.register_magic_function(_too_far_down, "line", "%trial")
    shell.register_magics(TrialMagics)
    shell.set_hook("complete_command", option_help.completions, str_key="%%trial")
    warming.watch(shell)
    if _await_the_magic not in shell.input_transformers_post:
        shell.input_transformers_post.append(_await_the_magic)
