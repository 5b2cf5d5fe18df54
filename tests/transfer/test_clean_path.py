"""What a fresh interpreter has to be told in order to behave as a fork would."""

import pytest

CLEAN = "%%trial --isolation clean\n"


def result(kernel, cell):
    kernel.run(CLEAN + cell)
    return kernel.value("lt.last().trials[0].value")


def test_only_what_the_cell_reads_is_sent(kernel):
    kernel.run("import threading\nunread = model = i = threading.Lock()\ndef uses_model():\n    return model + 1")
    assert result(kernel, "for i in range(2):\n    model = i\n    out = uses_model()\nout") == 2


@pytest.mark.parametrize("cell", ["lock", "helper()", "Holder().get()", "%time lock", "eval('lock')"])
def test_a_variable_that_cannot_cross_is_named_at_once(kernel, cell):
    kernel.run(
        "import threading\nlock = threading.Lock()\ndef helper(): return lock\nclass Holder:\n"
        "    def get(self): return lock"
    )
    error = kernel.fails(CLEAN + cell)
    assert error.startswith("SetupError: The variable 'lock' (lock)") and "Create it inside the trial" in error


def test_a_file_open_for_writing_is_not_touched(kernel):
    kernel.run("log = open('log', 'w')\nlog.write('precious')\nlog.flush()")
    assert "'log'" in kernel.fails(CLEAN + "log.write('x')")
    assert kernel.value("open('log').read()") == "precious"


def test_helpers_classes_caches_and_identity_cross(kernel):
    kernel.run(
        "import dataclasses, functools, xml.dom.minidom\n"
        "@functools.lru_cache\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\n"
        "@dataclasses.dataclass\nclass Config:\n    size: int\n    def total(self): return self.size * factor\n"
        "config = alias = Config(2)\nfactor = 3"
    )
    cell = (
        "first = config.total()\nfactor = 5\n"
        "[fib(20), first, config.total(), config is alias, xml.dom.minidom.__name__]"
    )
    assert result(kernel, cell) == [6765, 6, 10, True, "xml.dom.minidom"]


def test_arrays_are_shared_and_a_write_stays_in_its_trial(kernel):
    kernel.run(
        "import numpy as np, pandas as pd\nbig = np.ones(20_000_000)\nstrided = np.ones(30_000_000)[::2]\n"
        "frame = pd.DataFrame(np.ones((5_000_000, 3)))\nnp.save('m.npy', np.arange(9))\n"
        "mapped = np.load('m.npy', 'r')[3:]"
    )
    cell = "x = lt.integer(1, 3)\ntotal = big.sum() + strided.sum() + frame.values.sum() + mapped[0]\nbig[0] = 0\ntotal"
    kernel.run("%%trial --isolation clean --workers 1\n" + cell)
    assert kernel.value("{t.score for t in lt.last().trials}") == {50_000_003}
    assert kernel.value("max(t.peak_memory for t in lt.last().trials)") < 30e6


def test_it_follows_the_kernels_folder_path_and_environment(kernel, tmp_path):
    assert result(kernel, "1") == 1
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "extra.py").write_text("WHERE = 'lib'")
    kernel.run(
        "import os, sys\nsys.path.append(os.path.abspath('lib'))\nos.environ['SETTING'] = 'new'\nos.chdir('lib')"
    )
    cell = "import extra\n[extra.WHERE, os.environ['SETTING'], os.getcwd()]"
    assert result(kernel, cell) == ["lib", "new", str(tmp_path / "lib")]


@pytest.mark.parametrize("folder", ["mine", "site-packages"])
def test_an_edited_and_reloaded_module_is_never_stale(kernel, tmp_path, folder):
    (tmp_path / folder).mkdir()
    name = f"edited_{folder[:4]}"
    path = tmp_path / folder / f"{name}.py"
    path.write_text("def answer(): return 1")
    kernel.run(f"import importlib, sys\nsys.path.append({str(path.parent)!r})\nimport {name} as module")
    assert result(kernel, "module.answer()") == 1
    path.write_text("def answer(): return 22")
    kernel.run("importlib.reload(module);")
    assert result(kernel, "module.answer()") == 22


def test_settings_made_in_the_users_module_cross(kernel, tmp_path):
    (tmp_path / "my_config.py").write_text("RATE = 1\ndef rate(): return RATE")
    kernel.run(f"import importlib\nimportlib.invalidate_caches()\nimport sys; sys.path.append({str(tmp_path)!r})")
    kernel.run("import my_config\nmy_config.RATE = 5")
    assert result(kernel, "my_config.rate()") == 5


def test_an_earlier_sweep_can_be_read_in_a_trial(kernel):
    kernel.run("%%trial first\nx = lt.choice([3, 4])\nlt.save('double', 2 * x)\nx")
    assert result(kernel, "[first.best.params['x'], first.best.load('double')]") == [3, 6]


USED_BEFORE = {
    "JAX": ("import jax.numpy as jnp", "float((jnp.ones((400, 400)) @ jnp.ones((400, 400))).sum())"),
    "polars": ("import polars as pl", "pl.DataFrame({'a': range(99999)}).group_by(pl.col('a') % 3).len().height"),
    "torch": ("import torch", "float((torch.ones(900, 900) @ torch.ones(900, 900)).add(1).mean())"),
    "boosting": (
        "from sklearn import datasets, ensemble\nX, y = datasets.load_breast_cancer(return_X_y=True)",
        "ensemble.HistGradientBoostingClassifier(max_iter=5).fit(X, y).score(X, y)",
    ),
    "joblib": ("import joblib", "sum(joblib.Parallel(2)(joblib.delayed(abs)(-i) for i in range(9)))"),
    "threads": (
        "import concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(1)",
        "pool.submit(abs, -3).result()",
    ),
}


@pytest.mark.parametrize("library", USED_BEFORE)
def test_a_library_that_has_run_in_the_kernel_never_hangs_a_trial(new_kernel, library):
    kernel, (setup, work) = new_kernel(), USED_BEFORE[library]
    kernel.run(setup)
    expected = kernel.value(work)
    said = kernel.run(f"%%trial --trial-timeout 60\n{work}").stdout
    assert kernel.value("lt.last().trials[0].score") == expected == kernel.value(work)
    clean = f"Trials fork from a clean template, because {library} has already run in this process.\n"
    assert said == (clean if library in ("JAX", "polars") else "")
    if library == "torch":
        kernel.run(
            "%%trial s --workers 2 --seed 1\nx = lt.choice([1, 2])\n"
            "{'loss': torch.rand(1), 'threads': torch.get_num_threads()}"
        )
        assert kernel.value("s.trials[0].score == s.trials[0].rerun().score != s.trials[1].score")
    if library == "joblib":
        kernel.run("joblib.externals.loky.get_reusable_executor().shutdown()")


def test_a_torch_loader_whose_workers_the_kernel_has_started_gets_its_own(new_kernel):
    kernel = new_kernel()
    kernel.run(
        "from torch.utils.data import DataLoader\nloader = DataLoader(range(9), num_workers=1, persistent_workers=True)"
    )
    assert kernel.value("int(sum(loader))") == 36
    for how in ("fork", "clean"):
        kernel.run(f"%%trial --isolation {how}\nsum(loader) + sum(loader)")
        assert kernel.value("lt.last().best.score, int(sum(loader))") == (72, 36)
