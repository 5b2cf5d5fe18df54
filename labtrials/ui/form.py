"""The form from which trials are run by hand."""

import html
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as widgets
import traitlets

from labtrials.core.errors import LabtrialsError, SetupError
from labtrials.core.options import read_option
from labtrials.core.space import Point, identity
from labtrials.core.suggestions import Position
from labtrials.core.trials import Run, TrialRecord
from labtrials.core.units import format_params
from labtrials.engine import launch
from labtrials.engine.study import Study
from labtrials.results.snapshot import Snapshot
from labtrials.system.shell import current_shell
from labtrials.ui import summary
from labtrials.ui.controls import Control, set_tooltip
from labtrials.ui.dashboard import View
from labtrials.ui.frontend import after_the_next_cell, has_rich_output, on_main_thread
from labtrials.ui.reproduce import code_for
from labtrials.ui.static_view import form_html


def _close(widget: Any) -> None:
    """Widgets live until they are closed, and so do their layouts and styles."""
    for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
        if isinstance(part, widgets.Widget):
            _close(part)
    widget.close()


def _ran_at(state: Snapshot, trial: TrialRecord, point: Point) -> bool:
    """Several positions along a range come to one value."""
    own, axes = state.point_that_ran(trial), state.searched.suggested
    for name, (key, dimension) in state.suggestions(trial.runs).items():
        if isinstance(axes.get(name), Position) and name in point and dimension.from_unit(point[name]) == key:
            own = own | {name: point[name]}
    return trial.purpose != "refit" and identity(own) == identity(point)


class Form(widgets.VBox):  # type: ignore[misc]
    """A form above the dashboard of `sweep`. It can go inside any other ipywidgets box."""

    def __init__(self, sweep: Any, study: Study) -> None:
        if study.options and study.options.isolation == "none":
            raise SetupError("The form runs trials in the background, which isolation='none' cannot. Drop it.")
        launch.take_the_notebook_as_it_is(study)
        state = study.state
        self.sweep, self._study, self._space = sweep, study, state.searched
        self._controls: dict[str, Control] = {}
        self._rows, self._message = widgets.VBox(), widgets.HTML()
        self._add_controls(state)
        self._count = widgets.BoundedIntText(10, min=1, max=100_000, description="N")
        set_tooltip(self._count, "How many trials to search")
        self._count.layout.width, self._count.style.description_width = "8em", "2em"
        search = self._button("Search 10 more", self._search)
        self._count.observe(lambda change: setattr(search, "description", f"Search {change['new']} more"), "value")
        run, copy = self._button("Run these values", self._run), self._button("Copy as code", self._write_code)
        run.button_style = "primary"
        self._code = widgets.Textarea(rows=7, layout={"display": "none", "width": "auto"})
        set_tooltip(self._code, "A cell for these values")
        buttons = widgets.HBox([run, search, self._count, copy], layout={"flex_flow": "row wrap"})
        form = widgets.VBox([self._rows, buttons, self._message, self._code])
        self._view = View(study)
        self._view.widget.form = form.model_id
        form.add_class(f"labtrials-form-{self._view.widget.key}")
        self._view.heading = lambda: form_html(self._written())
        for each in (run, search):
            traitlets.dlink((self._view.widget, "closed"), (each, "disabled"), bool)
        self._view.on_close = self._close
        super().__init__([form, self._view.widget])
        study.observers.add(self._follow)
        _display_boxes_through_their_forms()

    def _close(self) -> None:
        self._study.observers.remove(self._follow)
        _close(self)

    def _follow(self) -> None:
        """Trials may ask for parameters that it has no control for yet."""
        if (state := self._study.state).searched is not self._space:
            self._add_controls(state)

    def _add_controls(self, state: Snapshot) -> None:
        controls, best = {}, state.point_that_ran(state.best) if state.best else {}
        for name, dimension in ((name, axis.dimension) for name, axis in state.searched.axes.items()):
            if (control := self._controls.get(name)) and repr(control.dimension) == repr(dimension):
                controls[name] = control
            elif dimension.size != 1:
                control = controls[name] = Control(name, dimension)
                control.to_the_middle()
                if name in best and dimension.contains(best[name]):
                    control.key = best[name]
                for widget in (control.value, control.within, control.pin):
                    widget.observe(lambda _: self._guarded(self._show_active), "value")
        replaced = [each.row for each in self._controls.values() if each not in controls.values()]
        self._controls, self._space = controls, state.searched
        self._rows.children = [control.row for control in controls.values()]
        for row in replaced:
            _close(row)
        self._guarded(self._show_active)

    def _guarded(self, action: Callable[[], None]) -> None:
        self._message.value = ""
        try:
            action()
        except LabtrialsError as error:
            self._message.value = f'<span role="alert" class="tex2jax_ignore">⚠ {html.escape(str(error))}</span>'

    def _button(self, description: str, action: Callable[[], None]) -> Any:
        def clicked() -> None:
            self._guarded(action)
            if self._message.value:
                after_the_next_cell(lambda: self._guarded(self._show_active))

        button = widgets.Button(description=description, layout={"width": "auto"})
        button.on_click(lambda _: on_main_thread(clicked))
        return button

    def _point(self) -> Point:
        controls = self._controls
        return self._space.build(lambda name, each: controls[name].key if name in controls else each.key_at(0))

    def _values(self) -> dict[str, Any]:
        point = self._point()
        return self._space.stored(point)[0] | self._suggested(point)

    def _written(self) -> dict[str, Any]:
        """As on the screen, valid or not."""
        shown = {name: each.value for name, each in self._controls.items() if each.row.layout.display != "none"}
        return {name: getattr(each, "label", each.value) for name, each in shown.items()}

    def _suggested(self, point: Point) -> Point:
        axes = self._space.suggested
        return {name: key for name, key in point.items() if name in axes and not isinstance(axes[name], Position)}

    def _show_active(self) -> None:
        point = self._point()
        for name, control in self._controls.items():
            control.row.layout.display = None if name in point else "none"

    def _run(self) -> None:
        launch.more(self._study, 0, point=self._point())

    def _search(self) -> None:
        within = {name: control.narrowed() for name, control in self._controls.items()}
        launch.more(self._study, read_option("n", self._count.value), within=within)

    def _write_code(self) -> None:
        state, point = self._study.state, self._point()
        ran = next((trial for trial in reversed(state.trials) if _ran_at(state, trial, point)), None)
        name = next((name for name in point if isinstance(self._space.suggested.get(name), Position)), None)
        if ran is None and name is not None:
            raise SetupError(f"{name} has several ranges, so only a run shows its value. Press Run these values first.")
        declared = {name: key for name, key in point.items() if name in state.space.axes}
        keep = self._study.options.keep if self._study.options else ()
        unrun = TrialRecord(0, declared, (Run(self._values(), state.revision.seed % 2**32, keep=keep),))
        code = code_for(self._study, ran or unrun)
        self._code.value, self._code.layout.display = code, None
        self._view.widget.send({"type": "copy", "text": code})

    def __repr__(self) -> str:
        return f"<A form for {summary.title(self._study.state)}, set to {format_params(self._written())}>"

    def _ipython_display_(self) -> None:
        if has_rich_output():
            self._view.display(self)
        else:
            print(f"{self!r}\nThe form needs a notebook. Without one, use lt.sweep or lt.run.")


def _forms_in(widget: Any) -> Iterator[Form]:
    if isinstance(widget, Form):
        yield widget
    else:
        for child in getattr(widget, "children", ()):
            yield from _forms_in(child)


def _display_box(box: Any) -> None:
    forms = [] if isinstance(box, Form) else [*_forms_in(box)]
    if forms and not any(form._view.is_displayed for form in forms):
        view, *others = (form._view for form in forms)
        view.widget.form, view.widget.boxed, own_heading = box.model_id, True, view.heading
        view.heading = lambda: "".join(other.as_html() for other in others) + own_heading()
        for other in others:
            other.shown_by = view
        view.display(box)
    elif hasattr(box, "_ipython_display_"):
        box._ipython_display_()
    else:
        raise NotImplementedError  # IPython then shows it as it would have.


def _display_boxes_through_their_forms() -> None:
    """Else a user's box around a form would be saved as a bare widget, and reopen as "model not found"."""
    if has_rich_output():
        current_shell().display_formatter.ipython_display_formatter.for_type(widgets.Box, _display_box)
