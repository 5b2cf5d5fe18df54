"""Reading an objective's local variables after it has returned, for `keep`.

A frame that is held on to keeps its locals. A profiling hook catches the frame as the function starts, and then
removes itself, so the training runs at full speed.
"""

import contextlib
import dis
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

_Function = Callable[..., Any]


def _layers(function: Any) -> list[Any]:
    """From the callable down to the user's own function, through decorators, partials and an object's `__call__`."""
    layers: list[Any] = []
    innermost = inspect.unwrap(function, stop=layers.append)  # It is called with each wrapper in turn.
    if isinstance(innermost, functools.partial):
        return [*layers, innermost, *_layers(innermost.func)]
    call = inspect.getattr_static(type(innermost), "__call__", None)
    if not hasattr(innermost, "__code__") and isinstance(call, types.FunctionType):
        return [*layers, innermost, *_layers(call)]
    return [*layers, innermost]


def _cells_with_the_wrapped(layers: list[Any]) -> Iterator[types.CellType]:
    """Where decorators hold what they call. An object with methods of its own is left, since they may use those."""
    for wrapper, wrapped in itertools.pairwise(layers):
        is_plain = isinstance(wrapped, types.FunctionType | types.MethodType | functools.partial)
        for cell in (getattr(wrapper, "__closure__", None) or ()) if is_plain else ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                if cell.cell_contents is wrapped:
                    yield cell


def _has_returned(frame: types.FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


def _only_read(code: types.CodeType) -> set[str]:
    """An enclosing function's variables are among a frame's locals, though the trial has not made them."""
    return {*code.co_freevars} - {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}


class LocalVariables:
    """Those of the call that gave the trial's result. If that cannot be told, there are none."""

    def __init__(self, function: _Function) -> None:
        self._layers = _layers(function)
        self._code: types.CodeType | None = getattr(self._layers[-1], "__code__", None)
        self._frame: types.FrameType | None = None
        self._is_in_doubt = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            # A decorator may call the function again, as to retry it, or in a thread.
            for cell in _cells_with_the_wrapped(self._layers):
                undo.callback(setattr, cell, "cell_contents", cell.cell_contents)
                cell.cell_contents = self._catching_each_call(cell.cell_contents)
            if self._code:
                sys.setprofile(self._catch)
            try:
                yield
            finally:
                if sys.getprofile() == self._catch:
                    sys.setprofile(None)
        # There is a result although that call raised, so a decorator has got it some other way.
        self._is_in_doubt |= self._frame is not None and not _has_returned(self._frame)

    def _catching_each_call(self, function: _Function) -> _Function:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if self._code and sys.getprofile() is None:  # A profiler that the decorator has started stays.
                sys.setprofile(self._catch)
            return function(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            return await call(*arguments, **keywords)

        return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else call)

    def _catch(self, frame: types.FrameType, event: str, _: object) -> None:
        # The first frame need not be the one. A garbage collection can run a finalizer as this hook is about to be
        # called, and to remove the hook then crashes CPython.
        if event == "call" and frame.f_code is self._code:
            self._is_in_doubt |= self._frame is not None and _has_returned(self._frame)
            self._frame = frame
            sys.setprofile(None)

    def values(self) -> dict[str, Any]:
        if self._frame is None or self._is_in_doubt:
            return {}
        outer = _only_read(self._frame.f_code)
        return {name: value for name, value in self._frame.f_locals.items() if name not in outer}

    def why_lacking(self) -> str:
        name = self._code.co_name if self._code else "the objective"
        if self._is_in_doubt:
            return f"the result is not that of one call of {name}, so it is not known which to keep."
        return f"the trial has no such variable among the locals of {name} itself."
