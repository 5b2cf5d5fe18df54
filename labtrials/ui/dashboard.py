"""The live view in a notebook.

The output is a widget, with a static picture and table beside it for readers that have no widgets. Jupyter's own pages
would reopen that as "model not found". They can draw the live view over the picture, so there the widget is taken out.
"""

import collections
import functools
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from labtrials.core.errors import LabtrialsError
from labtrials.core.options import read_option
from labtrials.engine import launch
from labtrials.engine.commands import CancelTrial, Pause, SetWorkers, Stop
from labtrials.engine.study import Study
from labtrials.results.snapshot import Snapshot
from labtrials.system.shell import current_shell
from labtrials.ui import bundle, summary
from labtrials.ui.details import Details, gallery_message, importance_message
from labtrials.ui.feed import Feed, Message
from labtrials.ui.frontend import after_the_next_cell, has_widgets, on_main_thread
from labtrials.ui.static_view import static_html

_STATIC_INTERVAL = 15.0
_FIRST_RESEND, _LONGEST_RESEND = 0.3, 30.0
_PUSH_LIBRARY_AFTER, _HEARTBEAT = 1.0, 2.0
_MOST_VIEWS = 30
_WIDGET = "application/vnd.jupyter.widget-view+json"


class DashboardWidget(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = bundle.read_static("loader.js")
    key = traitlets.Unicode().tag(sync=True)
    library = traitlets.Bytes().tag(sync=True)
    form = traitlets.Unicode().tag(sync=True)
    boxed = traitlets.Bool().tag(sync=True)
    """`form` is a box of the user's, which has the form and this widget in it."""
    closed = traitlets.Unicode().tag(sync=True)
    """Why it can no longer run trials."""
    still = traitlets.Unicode().tag(sync=True)
    """Shown until the kernel answers, which in a saved notebook is never."""


@dataclass
class _Page:
    """What the page that spoke last has said of itself."""

    adopts: bool = False
    keeps_library: bool = False
    """Its outputs share one document. Colab gives each a frame, which needs a copy of its own."""


def _execution() -> tuple[str | None, str | None]:
    """The request that is being run, and its cell, where the front end says which."""
    parent = getattr(current_shell(), "parent_header", None) or {}
    return parent.get("header", {}).get("msg_id"), (parent.get("metadata") or {}).get("cellId")


class View:
    """The thread of its study's observers, the user's and the one that brings clicks all call it."""

    _page = _Page()

    def __init__(self, study: Study) -> None:
        self.study = study
        self.widget = DashboardWidget(key=uuid.uuid4().hex)
        self.request, self.cell = _execution()
        self.on_close: Callable[[], None] | None = None
        self.shown_by: View | None = None
        """Of several forms in one box, the first has the output."""
        self._shell = current_shell()
        self._displayed: Any = None
        self._published: dict[str, Any] = {}
        self._answered = self._is_widget = False
        self._adopts = View._page.adopts and not study.state.running
        self._has_widgets = has_widgets()
        self.heading: Callable[[], str] = str
        """HTML for where its form cannot be drawn."""
        self._created = self._static_at = self._sent_at = time.monotonic()
        self._resend_after = _FIRST_RESEND
        self._lock = threading.RLock()
        self._shown = study.state
        is_ours = study.state.revision.tuner == "labtrials"
        runnable = is_ours and study.options is not None and study.options.isolation != "none"
        self._feed = Feed(self._shown, study.printed, runnable)
        self.widget.on_msg(lambda _, message, __: self._receive(message))
        _retire_views_replaced_by(self)
        study.observers.add(self._tick)

    def display(self, widget: Any = None) -> None:
        with self._lock:
            self._displayed = widget or self.widget
            self._publish(update=False)

    @property
    def _store(self) -> Path | None:
        return self.study.store.folder.parent if self.study.store else None

    def _still(self) -> dict[str, Any]:
        html = static_html(self._shown, self.widget.key, self.heading(), self._store)
        return {"text/plain": summary.report(self._shown), "text/html": html}

    def _publish(self, update: bool = True) -> None:
        self._static_at = time.monotonic()
        data, metadata = self._still(), None
        if self._has_widgets and not self._adopts:
            self.widget.still = static_html(self._shown, "saved", store=self._store)
            if self._displayed:
                data[_WIDGET] = {"model_id": self._displayed.model_id, "version_major": 2, "version_minor": 0}
                metadata = self.widget._repr_mimebundle_()[1]  # It tells Colab which widget manager to use.
        # Drawing a form anew would take it from under the pointer.
        if self._displayed and not (update and self.widget.form and _WIDGET in data and self._is_widget):
            self._shell.display_pub.publish(data, metadata, transient={"display_id": self.widget.key}, update=update)
            self._is_widget = _WIDGET in data
        self._published = data
        if self.shown_by:
            self.shown_by.publish_again()
        self._send_still()

    def publish_again(self) -> None:
        with self._lock:
            self._publish()

    def as_html(self) -> str:
        """For the picture of the view that shows this one."""
        return static_html(self._shown, "beside", self.heading(), self._store)

    def _send_still(self) -> None:
        """A page that has been reloaded ignores updates of its displays, so it puts the picture in by itself."""
        if self._adopts and self._answered and self._displayed:
            self.widget.send({"type": "still", "data": self._published})

    def _tick(self) -> None:
        with self._lock:
            state, before = self.study.state, self._shown
            self._shown = state
            if state.running or state is not before:
                self._send_news(state)

    def _send_news(self, state: Snapshot) -> None:
        now = time.monotonic()
        if self._has_widgets:
            self._send_to_page(state, now - self._created)
        if not state.running or (self._adopts and now - self._static_at > _STATIC_INTERVAL):
            self._publish()

    def _send_to_page(self, state: Snapshot, age: float) -> None:
        if not self._answered and (age > self._resend_after or not state.running):
            # What is sent before the page has loaded us is lost, and a blocked kernel cannot hear it ask again.
            self._resend_after = age + min(age, _LONGEST_RESEND)
            self.widget.send(self._feed.everything(state))
            if state.running and self._displayed is self.widget:  # So the page takes the widget out by itself.
                self.widget.send({"type": "still", "data": self._still()})
        elif (news := self._feed.news(state)) or time.monotonic() - self._sent_at > _HEARTBEAT:
            self._sent_at = time.monotonic()
            self.widget.send(news or {"type": "news"})
        if not state.running:
            self.widget.library = b""  # Else it would be saved with the widgets' state.
        elif not self._answered and not View._page.keeps_library and age > _PUSH_LIBRARY_AFTER:
            self.widget.library = bundle.compressed_module()

    def _receive(self, message: Message) -> None:
        kind, state = message.get("type"), self.study.state
        number = message["trial"] if isinstance(message.get("trial"), int) else -1
        if kind == "library":
            self.widget.send({"type": "library"}, [bundle.compressed_module()])
        elif kind == "hello":
            self._greet(_Page(bool(message.get("adopts")), bool(message.get("shared"))))
        elif kind == "detail" and (trial := state.trial(number)):
            with self._lock:
                self.widget.send(Details(self.study).of(trial) | {"curves": self._feed.whole_curves(trial)})
        elif kind == "importance":
            self.widget.send(importance_message(state))
        elif kind == "gallery":
            self.widget.send(gallery_message(state))
        elif kind == "metric":
            with self._lock:
                self._feed.send_too(str(message.get("name")))
                self.widget.send(self._feed.everything(self._shown))
        elif kind == "more" and not self.widget.closed:
            on_main_thread(
                lambda: self._guarded(lambda: launch.more(self.study, read_option("n", message.get("count"))))
            )
        elif kind == "stop":
            self.study.send(Stop())
        elif kind == "cancel":
            self.study.send(CancelTrial(number))
        elif kind == "pause":
            self.study.send(Pause(bool(message.get("paused"))))
        elif kind == "workers":
            self._guarded(lambda: self.study.send(SetWorkers(read_option("workers", message.get("count")))))
        if message.get("click"):
            confirm = functools.partial(self.widget.send, {"type": "heard"})
            on_main_thread(confirm) if kind in ("more", "form") else confirm()

    def _greet(self, page: _Page) -> None:
        with self._lock:
            changed, View._page = page.adopts != self._adopts, page
            self._answered, self._adopts, self._has_widgets = True, page.adopts, True
            self.widget.send(self._feed.everything(self._shown) | {"answer": True})
            self._publish() if changed else self._send_still()

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except LabtrialsError as error:
            self.widget.send({"type": "refusal", "text": str(error)})
            after_the_next_cell(lambda: self.widget.send({"type": "refusal", "text": ""}))

    @property
    def is_displayed(self) -> bool:
        return self._displayed is not None

    def give_way_to(self, new: "View") -> None:
        """If its sweep has been started again. Trials run from here would be missing there."""
        ours, theirs = self.study.state.revision, new.study.state.revision
        is_same_store = self.study.folders.root.parent == new.study.folders.root.parent
        if self.study.source and new.study.source and ours.name and is_same_store and ours.opened < theirs.opened:
            again = f"{ours.name} has been run again since, so this form is closed. Run its cell for a new one."
            outdated = f"{ours.name} has been run again since. This shows it as it was."
            self.widget.closed = again if self.widget.form else "" if ours.single else outdated

    def close(self) -> None:
        self.study.observers.remove(self._tick)
        self.widget.layout.close()
        self.widget.close()
        if self.on_close:
            self.on_close()


_views: collections.deque[View] = collections.deque()


def _retire_views_replaced_by(new: View) -> None:
    def replaced(old: View) -> bool:
        if old.request == new.request:
            return False
        if new.cell:
            return old.cell == new.cell
        return old.study is not new.study and old.study.state.revision.code == new.study.state.revision.code

    idle = [view for view in _views if not view.study.running and not view.widget.form]
    for view in {*filter(replaced, _views), *idle[: -_MOST_VIEWS + 1]}:
        _views.remove(view)
        view.close()
    for view in _views:
        view.give_way_to(new)
    _views.append(new)


def show_dashboard(study: Study) -> None:
    """Once for each execution: `lt.sweep(...)` as a cell's last expression would else be shown twice."""
    request = _execution()[0]
    if not any(view.study is study and view.request == request for view in _views):
        View(study).display()
