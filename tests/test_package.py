import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import labtrials as lt

ROOT = Path(lt.__file__).parent
LAYERS = [
    *({"api"}, {"ui"}, {"tuning"}, {"search", "storage", "sources"}, {"executors"}, {"supervisor"}),
    *({"worker"}, {"transfer"}, {"integrations"}, {"system"}, {"core"}),
]


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_public_surface_is_what_was_promised():
    assert public(lt) == {
        *("choice", "integer", "loguniform", "uniform", "sweep", "run", "explore"),
        *("fmin", "load", "last", "log", "save", "current"),
        *("Sweep", "Trial", "TrialError", "SetupError", "StoreError"),
    }
    assert public(lt.Sweep) == {
        *("name", "revision", "trials", "best", "df", "running", "wait"),
        *("stop", "more", "explore", "importance", "plot"),
        *("to_hyperopt", "to_csv", "to_html"),
    }
    assert public(lt.Trial) == {
        *("number", "params", "status", "score", "value", "metrics", "peak_memory"),
        *("peak_gpu_memory", "duration", "pid", "seed"),
        *("output", "error", "leftovers", "leak", "attempts", "code", "load"),
        "rerun",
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
