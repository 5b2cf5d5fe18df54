"""Python's logging: a trial's records go where the notebook's do."""

import functools
import gc
import logging
import sys
from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import Integration, is_instance
from labtrials.system.import_hooks import when_imported
from labtrials.system.modules import home_of, is_library, package_of


def _loggers() -> list[logging.Logger]:
    return [
        logging.root,
        *(each for each in [*logging.root.manager.loggerDict.values()] if isinstance(each, logging.Logger)),
    ]


def _listeners(handler: Any) -> list[Any]:
    """Those whose thread serves a QueueHandler."""
    if not is_instance(handler, "logging.handlers", "QueueHandler"):
        return []
    listeners = (each for each in gc.get_objects() if is_instance(each, "logging.handlers", "QueueListener"))
    return [each for each in listeners if each.queue is handler.queue and each._thread]


def _past_the_queue(handler: Any, targets: list[tuple[bool, logging.Handler]]) -> Any:
    def enqueue(record: logging.LogRecord) -> None:
        for respects_level, target in targets:
            if not respects_level or record.levelno >= target.level:
                target.handle(record)

    handler.enqueue = enqueue
    return handler


def _targets(handler: Any) -> list[tuple[bool, logging.Handler]]:
    return [(each.respect_handler_level, target) for each in _listeners(handler) for target in each.handlers]


def _rebuild_handler(kind: Any, state: dict[str, Any], targets: list[tuple[bool, logging.Handler]]) -> Any:
    logging.Handler.__init__(handler := object.__new__(kind))
    vars(handler).update(state)
    return _past_the_queue(handler, targets) if targets else handler


def _is_users(item: Any) -> bool:
    """A library's own kinds come back when it is imported, and unpickling them would import it."""
    return package_of(item) in ("logging", "builtins") or not is_library(home_of(item))


def _travels(handler: Any) -> bool:
    return all(map(_is_users, [handler, handler.formatter, *handler.filters]))


def _configured_by(name: str) -> str:
    """The module that may set this logger up again as it is imported."""
    while name and name not in sys.modules:
        name = name.rpartition(".")[0]
    return name or "logging"


def _configure(name: str, level: int, propagate: bool, disabled: bool, filters: Any, handlers: Any, _: object) -> None:
    logger = logging.getLogger(name)
    logger.setLevel(level)
    logger.propagate, logger.disabled = propagate, disabled
    logger.filters = [*(each for each in logger.filters if not _is_users(each)), *filters]
    logger.handlers = [*(each for each in logger.handlers if not _travels(each)), *handlers]


class Logging(Integration):
    name = "logging"
    mended_threads = ("logging",)

    def after_fork(self) -> None:
        for handler in (each for logger in _loggers() for each in logger.handlers):
            if targets := _targets(handler):
                _past_the_queue(handler, targets)

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        loggers = []
        for each in _loggers():
            if each.level or each.handlers or each.filters or each.disabled or not each.propagate:
                filters = [item for item in each.filters if _is_users(item) and can_send(item)]
                handlers = [item for item in each.handlers if _travels(item) and can_send(item)]
                state = (each.name, each.level, each.propagate, each.disabled, filters, handlers)
                loggers.append((_configured_by(each.name), state))
        return logging.root.manager.disable, loggers

    def write_settings(self, module: Any, settings: Any) -> None:
        logging.disable(settings[0])
        for home, state in settings[1]:
            when_imported(home, functools.partial(_configure, *state))

    def reduce(self, value: Any, same_machine: bool) -> Any:
        if not isinstance(value, logging.Handler):
            return NotImplemented
        state = {name: each for name, each in vars(value).items() if name != "lock"}
        if isinstance(value, logging.FileHandler) and same_machine:
            state |= {"stream": None, "mode": "a", "delay": True}
        elif isinstance(value, logging.FileHandler):
            raise TypeError("its file is on this machine")
        if targets := _targets(value):
            state |= {"queue": None, "listener": None}
        return _rebuild_handler, (type(value), state, targets)
