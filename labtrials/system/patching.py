"""Changing another library's function for a while."""

import contextlib
import functools
import inspect
import os
import types
from collections.abc import Callable, Mapping
from typing import Any


def wrap_method(undo: contextlib.ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original, and then the call's arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if name in vars(owner):
        undo.callback(setattr, owner, name, original)
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, method)


def set_for_now(undo: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def set_variables(undo: contextlib.ExitStack, variables: Mapping[str, str]) -> None:
    """Of the environment."""
    for name, value in variables.items():
        if name in os.environ:
            undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            undo.callback(os.environ.pop, name, None)
        os.environ[name] = value


def _redirected(*args: Any, _labtrials_to: Callable[..., Any], **kwargs: Any) -> Any:
    return _labtrials_to(*args, **kwargs)


def wrap_function(undo: contextlib.ExitStack, function: Any, wrapper: Callable[..., Any]) -> None:
    """The same, in place, which also reaches those who have done `from library import function`."""
    function = inspect.unwrap(function)
    original = types.FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    undo.callback(setattr, function, "__code__", original.__code__)
    undo.callback(setattr, function, "__kwdefaults__", original.__kwdefaults__)
    undo.callback(delattr, function, "__wrapped__")
    function.__code__, function.__wrapped__ = _redirected.__code__, original
    function.__kwdefaults__ = {"_labtrials_to": functools.partial(wrapper, original)}


def by_name(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, all as keywords."""
    return dict(_signature(function).bind(*args, **kwargs).arguments)


_signature = functools.lru_cache(16)(inspect.signature)
