"""A library that a trial has wrapped is afterwards as it was, which matters where trials run in the kernel."""

import contextlib
import inspect
import sys

import pytest

from labtrials.system import import_hooks, patching

pytestmark = pytest.mark.quick


def doubled(original, *args, **kwargs):
    return 2 * original(*args, **kwargs)


def test_wrapping_an_inherited_method_touches_neither_the_base_nor_later_changes_to_it():
    class Base:
        def fit(self, epochs=1):
            return epochs

    class Model(Base):
        pass

    with contextlib.ExitStack() as undo:
        patching.wrap_method(undo, Model, "fit", doubled)
        assert (Model().fit(epochs=3), Base().fit(3)) == (6, 3)
        assert inspect.signature(Model.fit) == inspect.signature(Base.fit)
    Base.fit = lambda self: "reloaded"
    assert Model().fit() == "reloaded"


def train(rounds, rate=2, *, seed=100):
    return rounds * rate + seed


def test_a_function_is_wrapped_for_those_who_imported_it_before_and_keeps_its_defaults():
    imported_before, signature = train, inspect.signature(train)
    with contextlib.ExitStack() as undo:
        patching.wrap_function(undo, train, doubled)
        assert (imported_before(1), imported_before(rounds=1, rate=3, seed=0)) == (204, 6)
        assert inspect.signature(train) == signature
    assert imported_before(1) == 102 and inspect.signature(train) == signature and not vars(train)


def test_a_hook_runs_once_for_the_import_that_succeeds(tmp_path, monkeypatch):
    (tmp_path / "hooked_library.py").write_text("VERSION = open('version').read()")
    monkeypatch.syspath_prepend(tmp_path)
    finders, seen = list(sys.meta_path), []
    try:
        import_hooks.when_imported("hooked_library", lambda module: seen.append(module.VERSION))
        import_hooks.preload(["hooked_library"])  # It fails, which is for the trial to report.
        assert seen == []
        (tmp_path / "version").write_text("2")
        import_hooks.preload(["hooked_library"])
        assert seen == ["2"]
    finally:
        import_hooks.forget_hooks()
        sys.modules.pop("hooked_library", None)
    assert sys.meta_path == finders
