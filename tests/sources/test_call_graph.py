"""Whether code can come to `lt.suggest`. A wrong no runs a sweep once, and a wrong yes runs a plain cell 20 times."""

import sys

import pytest

import labtrials as lt
from labtrials.sources.call_graph import reaches_suggest

pytestmark = pytest.mark.quick

WAYS_TO_CALL = {
    "directly": "def train(): CALL",
    "by helpers": "def a(): CALL\ndef b(): a()\ndef train(): b()",
    "in a circle": "def a(): train(); CALL\ndef train(): a()",
    "in a comprehension": "def train(): return [lambda: CALL for _ in range(2)]",
    "in a closure": "def make(inner): return lambda: inner()\ntrain = make(lambda: CALL)",
    "by a partial": "train = functools.partial(lambda data: CALL, 1)",
    "under a cache": "@functools.cache\ndef build(): CALL\ndef train(): build()",
    "from a table": "builders = {'a': lambda: CALL}\ndef train(): builders['a']()",
    "as a default": "def build(): CALL\ndef train(builder=build): builder()",
    "as a keyword's default": "def build(): CALL\ndef train(*, builder=build): builder()",
    "as a partial's argument": "train = functools.partial(lambda builder: builder(), lambda: CALL)",
    "as a partial's keyword": "train = functools.partial(lambda builder: builder(), builder=lambda: CALL)",
    "in a base class": "class A:\n    def build(self): CALL\nclass B(A): pass\ndef train(): B().build()",
    "in a property": "class A:\n    rate = property(lambda self: CALL)\na = A()\ndef train(): a.rate",
    "by a bound method": "class A:\n    def build(self): CALL\n    def fit(self): self.build()\ntrain = A().fit",
    "by an object": "class A:\n    def __call__(self): CALL\ntrain = A()",
}


def defined(code):
    namespace = {"__name__": "__main__", "lt": lt, "functools": __import__("functools")}
    exec(code, namespace)
    return namespace


@pytest.mark.parametrize("way", WAYS_TO_CALL)
@pytest.mark.parametrize("function", ["suggest", "log"])
def test_a_call_is_followed_and_only_suggest_counts(way, function):
    namespace = defined(WAYS_TO_CALL[way].replace("CALL", f"lt.{function}()"))
    assert reaches_suggest(namespace["train"]) == (function == "suggest")
    assert reaches_suggest(compile("train()", "cell", "exec"), namespace) == (function == "suggest")


@pytest.mark.parametrize(
    ("body", "reaches"),
    [
        ("import labtrials; labtrials.suggest()", True),
        ("import labtrials as other; other.suggest()", True),
        ("from labtrials import log, suggest as ask; ask()", True),
        ("from labtrials import suggest", False),
        ("trial.suggest()", False),
        ("lt = trial; lt.suggest()", False),
        ("print('lt.suggest')", False),
    ],
)
def test_it_goes_by_what_a_name_is_and_not_by_its_spelling(body, reaches):
    assert reaches_suggest(defined(f"def train(trial): {body}")["train"]) == reaches


@pytest.mark.parametrize("function", ["suggest", "log"])
def test_the_users_modules_are_read_without_being_imported(tmp_path, monkeypatch, function):
    (tmp_path / "unimported_model.py").write_text("import unimported_layers\ndef build(): unimported_layers.dense()")
    (tmp_path / "unimported_layers.py").write_text(f"import labtrials as lt\ndef dense(): lt.{function}()")
    monkeypatch.syspath_prepend(tmp_path)
    train = defined("def train():\n    import unimported_model\n    unimported_model.build()")["train"]
    assert reaches_suggest(train) == (function == "suggest")
    assert "unimported_model" not in sys.modules


def test_looking_runs_none_of_the_users_code():
    namespace = defined(
        "touched = []\n"
        "class Lazy:\n    def __getattr__(self, name): touched.append(name)\n"
        "data = Lazy()\n"
        "def train(): data.rows"
    )
    assert not reaches_suggest(namespace["train"]) and namespace["touched"] == []
