"""The live view in a notebook.

A saved widget reopens as "model not found". So the output starts as a widget, and becomes a still picture and
table as soon as the page says that it can draw the live view over that, or else when the sweep ends.
"""

import collections
import time
import uuid
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from labtrials.api.session import Session
from labtrials.core.errors import LabtrialsError
from labtrials.core.gate import GATE
from labtrials.core.options import read_option
from labtrials.core.records import Record
from labtrials.tuning.study import Listener, Study
from labtrials.ui import bundle, summary
from labtrials.ui.feed import Feed, Message
from labtrials.ui.frontend import on_main_thread
from labtrials.ui.static_view import static_html
from labtrials.worker.output import current_shell

_NEWS_INTERVAL = 0.12
_STILL_INTERVAL = 15.0
_FIRST_RESEND = 0.3
_PUSH_LIBRARY_AFTER = 1.0
_MOST_VIEWS = 30


class DashboardWidget(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = bundle.read_static("loader.js")
    key = traitlets.Unicode().tag(sync=True)
    library = traitlets.Bytes().tag(sync=True)
    form = traitlets.Unicode().tag(sync=True)


def _execution() -> tuple[str | None, str | None]:
    """The request that is being run, and its cell, where the front end says which."""
    parent = getattr(current_shell(), "parent_header", None) or {}
    return parent.get("header", {}).get("msg_id"), (parent.get("metadata") or {}).get("cellId")


class View(Listener):
    _library_sent = False

    def __init__(self, session: Session) -> None:
        self.session, self._study = session, session.study
        self.widget = DashboardWidget(key=uuid.uuid4().hex)
        self.request, self.cell = _execution()
        self.on_close: Callable[[], None] | None = None
        self._shell = current_shell()
        self._displayed = self._answered = self._adopts = False
        self._created = self._news_at = self._still_at = time.monotonic()
        self._resend_after = _FIRST_RESEND
        self.widget.on_msg(lambda _, message, __: self._receive(message))
        with GATE:
            self._feed = Feed(self._study)
            self._was_running = self._study.running
            self._study.listeners.append(self)
        _retire_views_replaced_by(self)

    def display(self, widget: Any = None) -> None:
        with GATE:
            self._displayed = True
            if self._study.running or widget:
                reference = {"model_id": (widget or self.widget).model_id, "version_major": 2, "version_minor": 0}
                self._publish({"application/vnd.jupyter.widget-view+json": reference}, update=False)
            else:
                self._publish_still(update=False)

    def _publish(self, data: dict[str, Any], update: bool) -> None:
        data = {"text/plain": summary.report(self._study)} | data
        self._shell.display_pub.publish(data, transient={"display_id": self.widget.key}, update=update)

    def _publish_still(self, update: bool = True) -> None:
        self._still_at = time.monotonic()
        # A form that cannot be drawn over a still has to stay a widget.
        if self._displayed and (self._adopts or not self.widget.form):
            self._publish({"text/html": static_html(self._study, self.widget.key)}, update)

    def changed(self, record: Record) -> None:
        self._feed.changed(record)

    def tick(self) -> None:
        now, running = time.monotonic(), self._study.running
        ended, self._was_running = self._was_running and not running, running
        if running and now - self._news_at < _NEWS_INTERVAL:
            return
        self._news_at = now
        if not self._answered and now - self._created > self._resend_after:
            # What is sent before the page has loaded us is lost, and a blocked kernel cannot hear it ask again.
            self._resend_after = 2 * (now - self._created)
            self.widget.send(self._feed.everything())
        elif news := self._feed.news():
            self.widget.send(news)
        if running and not self._answered and not View._library_sent and now - self._created > _PUSH_LIBRARY_AFTER:
            self.widget.library, View._library_sent = bundle.compressed_module(), True
        if ended:
            self.widget.library = b""  # Else it would be saved with the widgets' state.
        if ended or (running and self._adopts and now - self._still_at > _STILL_INTERVAL):
            self._publish_still()

    def _receive(self, message: Message) -> None:
        kind = message.get("type")
        if kind == "library":
            View._library_sent = True
            self.widget.send({"type": "library"}, [bundle.compressed_module()])
        elif kind == "more":
            on_main_thread(lambda: self._guarded(lambda: self.session.more(read_option("n", message.get("count")))))
        elif kind == "importance":
            self.widget.send(importance_message(self._study))
        else:
            with GATE:
                self._guarded(lambda: self._obey(str(kind), message))

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except LabtrialsError as error:
            self.widget.send({"type": "refusal", "text": str(error)})

    def _obey(self, kind: str, message: Message) -> None:
        loop, study = self.session.loop, self._study
        if kind == "hello":
            self._answered, self._adopts = True, bool(message.get("adopts"))
            self.widget.send(self._feed.everything() | {"answer": True})
            if self._adopts and (study.running or self.widget.form):
                self._publish_still()
        elif kind == "detail":
            for record in (each for each in study.records if each.number == message.get("trial")):
                self.widget.send(self._feed.detail(record))
        elif loop is None:
            return
        elif kind == "stop":
            self.session.stop(wait=False)
        elif kind == "cancel" and isinstance(message.get("trial"), int):
            loop.cancel(message["trial"])
        elif kind == "pause":
            study.paused = bool(message.get("paused"))
        elif kind == "workers":
            loop.workers = read_option("workers", message.get("count"))
            study.workers = loop.workers or study.workers

    def close(self) -> None:
        with GATE:
            self._study.listeners.remove(self)
        self.widget.layout.close()
        self.widget.close()
        if self.on_close:
            self.on_close()


def importance_message(study: Study) -> Message:
    from labtrials.tuning.importance import importance

    try:
        return {"type": "importance", "shares": list(importance(study).items())}
    except LabtrialsError as error:
        return {"type": "importance", "shares": [], "text": str(error)}


_views: collections.deque[View] = collections.deque()


def _retire_views_replaced_by(new: View) -> None:
    def replaced(old: View) -> bool:
        if old.request == new.request:
            return False
        if new.cell:
            return old.cell == new.cell
        return old.session is not new.session and old._study.revision.code == new._study.revision.code

    idle = [view for view in _views if not view.session.running and not view.widget.form]
    for view in {*filter(replaced, _views), *idle[: -_MOST_VIEWS + 1]}:
        _views.remove(view)
        view.close()
    _views.append(new)


def show_dashboard(session: Session) -> None:
    """Once for each execution: `lt.sweep(...)` as a cell's last expression would else be shown twice."""
    request = _execution()[0]
    if not any(view.session is session and view.request == request for view in _views):
        View(session).display()
