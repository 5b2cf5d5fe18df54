import ast
import copy
import graphlib
import inspect
import pkgutil
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import labtrials as lt

ROOT = Path(lt.__file__).parent
LAYERS = [
    *({"api"}, {"adapters"}, {"ui"}, {"engine"}, {"analysis"}, {"search"}, {"pruning"}, {"results"}),
    *({"sources"}, {"storage"}),
    *({"executors"}, {"supervisor"}, {"worker"}, {"transfer"}, {"integrations"}, {"scoring", "system"}, {"core"}),
]
HEIGHT = {package: -index for index, layer in enumerate(LAYERS) for package in layer}
HOMES = {
    "sqlite3": {"storage"},
    "multiprocess": {"executors"},
    "optuna": {"search", "adapters"},
    "pynvml": {"system"},
    "hyperopt": {"sources", "search", "adapters", "api"},
    "pandas": {"api"},
    **{name: {"ui"} for name in ("plotly", "ipywidgets", "anywidget")},
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in ROOT.glob("*/**/*.py")
}


def imports(module):
    """Those inside functions and for type checking too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


OURS = {module: {name.removeprefix("labtrials.") for name in imports(module)} & MODULES.keys() for module in MODULES}


def package(module):
    return module.partition(".")[0]


@pytest.mark.quick
def test_imports_go_down_and_form_no_circle():
    assert set(map(package, MODULES)) == HEIGHT.keys() and "engine.state" in OURS["engine.controller"]
    crossing = [(one, other) for one in MODULES for other in OURS[one] if package(one) != package(other)]
    assert [pair for pair in crossing if HEIGHT[package(pair[0])] <= HEIGHT[package(pair[1])]] == []
    graphlib.TopologicalSorter(OURS).prepare()


@pytest.mark.quick
def test_each_dependency_has_its_home():
    for module, top in ((each, package(name)) for each in MODULES for name in imports(each)):
        assert package(module) in HOMES.get(top, HEIGHT), f"{module} imports {top}"
        assert package(module) != "core" or top in (*sys.stdlib_module_names, "labtrials"), f"{module} imports {top}"


def code_of(module):
    tree = copy.deepcopy(MODULES[module])
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree).lower()


@pytest.mark.quick
def test_what_we_know_of_a_library_is_in_its_own_file():
    libraries = [
        "keras",
        "tensorflow",
        "torch",
        "jax",
        "polars",
        "xgboost",
        "lightgbm",
        "catboost",
        "lightning",
        "transformers",
        "sklearn",
        "tqdm",
        "matplotlib",
    ]
    exempt = {"integrations.registry", "storage.legacy.modules", "storage.legacy.fingerprints"}
    built_on = {("integrations.keras", "tensorflow"), ("integrations.tf_keras", "keras")}
    built_on.add(("integrations.xgboost", "sklearn"))  # The name of one of its own modules.
    built_on.add(("api.search_cv", "sklearn"))  # A stand-in is made of what it stands in for.
    built_on |= {("integrations.lightning", "torch"), ("integrations.transformers", "torch")}
    exempt |= {module for module in MODULES if module.startswith(("adapters.sklearn", "integrations.spaces"))}
    built_on |= {(module, "sklearn") for module in ("core.revisions", "engine.launch")}  # They only name it as a tuner.
    built_on |= {(f"storage.legacy.{module}", "sklearn") for module in ("format_2", "scores")}
    codes = {module: code_of(module) for module in MODULES.keys() - exempt}
    found = {(module, name) for module, code in codes.items() for name in libraries if re.search(rf"\b{name}", code)}
    found = {(re.sub(r"^(integrations\.\w+)\..*", r"\1", module), name) for module, name in found}  # Or its folder.
    assert found - built_on == {(f"integrations.{name}", name) for name in libraries}


@pytest.mark.quick
def test_a_running_batch_sees_only_its_plan_and_never_the_options():
    users = {module for module in MODULES if "labtrials.core.options.Options" in imports(module)}
    on_the_users_thread = {f"engine.{name}" for name in ("launch", "refits", "batches", "unchanged", "study", "plan")}
    on_the_users_thread |= {"engine.attaching", "engine.detaching"}
    assert {module for module in users if package(module) != "api"} == on_the_users_thread


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_public_surface_is_what_was_promised():
    assert public(lt) == {
        *("choice", "integer", "loguniform", "uniform", "space", "sweep", "run", "explore"),
        *("fmin", "load", "last", "log", "save", "current", "suggest", "optimize", "SearchCV", "Pruned"),
        *("Sweep", "Trial", "TrialError", "SetupError", "StoreError", "LabtrialsError", "LabtrialsWarning"),
    }
    assert public(lt.Sweep) == {
        "baseline",
        "collect",
        *("ensemble", "extend", "delete"),
        *("name", "revision", "trials", "best", "df", "running", "wait"),
        *("stop", "more", "explore", "importance", "plot"),
        *("to_hyperopt", "to_csv", "to_html", "top", "confirm", "advice", "front", "runs"),
    }
    assert public(lt.Trial) == {
        *("number", "params", "status", "score", "value", "metrics", "peak_memory"),
        *("peak_gpu_memory", "duration", "pid", "seed"),
        *("output", "displays", "error", "leftovers", "leak", "attempts", "code", "load"),
        *("rerun", "export", "results", "scores", "score_error", "dir"),
    }
    assert all(inspect.getdoc(getattr(lt, name)) for name in lt.__all__)
    assert not {module.name for module in pkgutil.iter_modules([str(ROOT)])} & set(lt.__all__)


def test_loading_imports_nothing_heavy(new_kernel):
    heavy = {"tensorflow", "keras", "hyperopt", "numpy", "pandas", "scipy", "plotly", "ipywidgets"}
    assert new_kernel().value(f"[name for name in {heavy} if name in __import__('sys').modules]") == []


def test_a_script_needs_no_main_guard_and_gets_a_text_bar(tmp_path, isolation):
    (tmp_path / "tune.py").write_text(
        "import labtrials as lt\n"
        "print('once')\n"
        "OFFSET = 3\n"
        "def distance(x):\n    return abs(x - OFFSET)\n"
        f"print(lt.sweep(distance, {{'x': lt.integer(1, 4)}}, isolation={isolation!r}).best.params)\n"
    )
    done = subprocess.run([sys.executable, "tune.py"], capture_output=True, text=True, check=True)
    assert done.stdout.count("once") == 1
    assert done.stdout.endswith("{'x': 3}\n")
    assert "[####################] 4/4" in done.stderr
    assert "4 trials (4 ok), minimising score" in done.stderr


@pytest.mark.parametrize("change", ["del os.fork", "sys.platform = 'darwin'"])
def test_auto_spawns_where_fork_is_missing_or_unsafe(change):
    code = f"import os, sys, labtrials as lt; lt.run; {change}; print(lt.run(lambda: 4).score)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "Trials each start a new Python, because this platform cannot fork safely.\n4.0\n"


@pytest.mark.oldest
@pytest.mark.slow
def test_pip_install_replaces_nothing_and_needs_no_restart(new_kernel, tmp_path):
    venv.create(tmp_path / "host")
    packages = next(tmp_path.glob("host/lib/*/site-packages"))
    (packages / "host.pth").write_text(sysconfig.get_path("purelib"))  # All of ours but the editable labtrials.
    kernel = new_kernel(load=False, python=tmp_path / "host/bin/python", PYTHONPATH="")
    kernel.run("import ipywidgets, numpy, pandas, plotly")
    assert "No module named 'labtrials'" in kernel.fails("%load_ext labtrials")
    kernel.run(f"%pip install --no-index --no-build-isolation {Path(__file__).parents[1]}")
    assert [path.name.partition("-")[0] for path in packages.glob("*.dist-info")] == ["labtrials"]
    kernel.run("%load_ext labtrials\nimport labtrials as lt")
    kernel.run("%%trial s\nx = lt.choice([3, 1, 2])\nx")
    assert kernel.value("s.best.params, lt.__file__") == ({"x": 1}, str(packages / "labtrials/__init__.py"))
