import json
import time

import IPython
import psutil
import pytest
from support.waiting import is_alive, read_when_written, wait_until

both_paths = pytest.mark.parametrize("how", ["fork", "clean"])


def test_help_lists_every_option(kernel):
    from labtrials.api.magic_line import spell
    from labtrials.core.options import NAMES

    text = kernel.value("get_ipython().object_inspect_text('%%trial')")
    assert [name for name in NAMES if name != "name" and spell(name) not in text] == []


@pytest.mark.parametrize("how", ["fork", "clean", "spawn", "none"])
def test_a_sweep_binds_its_name_and_nothing_else(kernel, how):
    kernel.run("scale = 100\nloss = 'untouched'\ndef helper():\n    return scale * units")
    before = kernel.value("[name for name in globals() if name[0] != '_']")
    kernel.run(
        f"%%trial s --isolation {how}\nunits = lt.choice([1, 2])\nscale = lt.integer(3, 4)\nloss = helper()\nloss"
    )
    assert kernel.value("s.best.params, sorted(t.score for t in s.trials)") == ({"units": 1, "scale": 3}, [3, 4, 6, 8])
    assert kernel.value("[name for name in globals() if name[0] != '_']") == [*before, "s"]
    assert kernel.value("scale, loss") == (100, "untouched")


def test_a_taken_name_is_refused(kernel):
    kernel.run("s = [1]")
    assert "already holds a list" in kernel.fails("%%trial s\nopen('ran', 'w')")
    assert kernel.value("s, __import__('os').listdir()") == ([1], [])


@pytest.mark.parametrize(
    "declaration",
    [
        "from labtrials import choice as pick\nx = pick([1, 2])",
        "import labtrials\nsizes = [1]\nsizes.append(2)\nx: int = labtrials.choice(sizes)",
        "pick = lt.choice\nx = pick(range(1, 3))",
        "from hyperopt import hp\nx = 1 + hp.randint('x', 2)",
        "x = SPACE['x']",
        "def sizes():\n    return [1, 2]\nx = lt.choice(\n    sizes()\n)",
    ],
)
def test_a_declaration_is_found_however_it_is_written(kernel, declaration):
    kernel.run("SPACE = {'x': lt.integer(1, 2)}")
    kernel.run(f"%%trial\n{declaration}\nx * 10")
    assert kernel.value("sorted((t.params['x'], t.score) for t in lt.last().trials)") == [(1, 10), (2, 20)]


@both_paths
def test_reading_the_dimensions_changes_nothing_in_the_kernel(kernel, how):
    kernel.run(
        "made = []\nclass Part:\n    def __init__(self, size):\n        self.size = size\n        made.append(size)"
    )
    kernel.run(f"%%trial s --isolation {how}\npart = lt.choice([Part(2), Part(1)])\npart.size")
    assert kernel.value("made, s.best.score, s.best.params['part'].size") == ([], 1, 1)
    assert kernel.value("lt.load('s').best.params") == {"part": "Part(size=1)"}


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("print(lt.choice([1]))", "Line 2: lt.choice([1]) is a dimension"),
        ("f(a=lt.integer(1, 3))\ng(a=lt.integer(1, 3))", "so is the dimension in line 2"),
        ("x = 2 * lt.uniform(0, 1)", "has no name there. Give each parameter a name of its own with lt.suggest"),
        ("from hyperopt import hp\nif k:\n    x = hp.uniform('x', 0, 1)", "only where every trial reaches it"),
        ("\nx = lt.loguniform(1, 0.1)", "Line 3, x: lt.loguniform(1, 0.1): the bounds are reversed"),
        ("x = lt.loguniform(sum([0]), 1)", "must be positive"),
        ("x = lt.uniform(0, 1)\nx +", "SyntaxError"),
        ("x = lt.uniform(0, 1)\nreturn x", "SyntaxError"),
    ],
)
def test_a_cell_that_cannot_work_is_refused_at_once(kernel, cell, words):
    assert words in kernel.fails(f"%%trial s\n{cell}")
    assert kernel.value("'s' in globals()") is False


def test_space_and_start_from_take_variables(kernel):
    kernel.run("space = {'x': lt.uniform(0, 1), 'k': 2}\nfirst = [{'x': 0.25}]")
    kernel.run("%%trial s --space space --start-from first -n 2\nx * k")
    assert kernel.value("s.trials[0].params, s.trials[0].score") == ({"x": 0.25, "k": 2}, 0.5)
    kernel.run("folder, count = 'my runs', 1")
    kernel.run("%%trial t --space {space} --start-from $first -n $count --store {folder}\nx * k")
    assert kernel.value("[t.score for t in lt.load('t', 'my runs').trials]") == [0.5]
    assert "Did you mean 'space'" in kernel.fails("%%trial --space spaces\n1")


def test_a_named_metric_is_a_number_that_this_trial_assigned(kernel):
    kernel.run("acc = 1\nstale = 5")
    kernel.run("%%trial --maximize acc\nx = lt.choice([0, 1])\nlt.log(acc=9)\nif x >= 0:\n    acc = x")
    assert kernel.value("[t.score for t in lt.last().trials]") == [0, 1]
    for metric in ("stale", "x"):
        error = kernel.fails(f"%%trial --minimize {metric}\nx = lt.choice([0, 1])\nown = stale")
        assert f"has no metric '{metric}'. It had: own." in error


@both_paths
def test_a_single_run_is_an_ordinary_cell(kernel, how):
    kernel.run("word = 'shell'\ntimed = 6\nimport logging\nlogging.basicConfig(force=True)")
    execution = kernel.run(
        f"%%trial --isolation {how}\n"
        "import asyncio, ctypes, os, sys\n"
        "import matplotlib.pyplot as plt\n"
        "from IPython.display import HTML\n"
        "from tqdm.auto import tqdm\n"
        "print('before')\n"
        "display(HTML('<i>rich</i>'))\n"
        "print('after')\n"
        "os.write(1, b'raw\\n')\n"
        "ctypes.CDLL(None).printf(b'from C\\n')\n"
        "logging.warning('logged')\n"
        "!echo {word} $word\n"
        "%time doubled = timed * 2\n"
        "await asyncio.sleep(0)\n"
        "for _ in tqdm(range(3)): pass\n"
        "plt.plot([1, 2])\n"
        "doubled + 30"
    )
    for text in ("before", "raw", "from C", "shell shell", "Wall time"):
        assert execution.stdout.count(text) == 1 and text in kernel.value("lt.last().trials[0].output")
    assert "3/3" in execution.stderr and "WARNING:root:logged" in execution.stderr
    shown = json.dumps(
        [each["content"] for each in execution.messages if each["msg_type"] in ("stream", "display_data")]
    )
    assert shown.index("before") < shown.index("<i>rich</i>") < shown.index("after") < shown.index("image/png")
    assert {"text/plain": "42"} in execution.displays
    assert {"text/plain": "42"} not in kernel.run("%%trial\n42;").displays


def test_a_single_run_shows_its_output_while_it_runs(kernel, tmp_path):
    request = kernel.send("%%trial\nimport os, time\nprint('early')\nwhile not os.path.exists('go'): time.sleep(0.01)")
    wait_until(lambda: kernel.client.get_iopub_msg(timeout=30)["content"].get("text", "").startswith("early"))
    (tmp_path / "go").touch()
    assert kernel.collect(request).error is None


@both_paths
def test_a_failed_run_raises_with_the_cells_own_lines(kernel, how):
    kernel.run("def helper():\n    return 1 / 0")
    error = kernel.fails(f"%%trial --isolation {how}\n\nx = 1\nhelper()")
    assert error.startswith("TrialError: Trial 0 failed: ZeroDivisionError")
    assert "line 4, in <module>\n    helper()" in error and "line 2, in helper\n    return 1 / 0" in error
    assert "labtrials/" not in error and ("Cell In[" in error) == (IPython.version_info >= (8,))


def test_named_runs_collect_across_edits(kernel):
    kernel.run("%%trial runs -n 5\n2")
    kernel.run("%%trial runs\n1 # better")
    assert kernel.value("[(t.score, t.code.strip()) for t in lt.load('runs').trials]") == [(2, "2"), (1, "1 # better")]
    assert kernel.value("runs.best.number") == 1


def test_the_magic_works_when_it_is_not_the_cell_itself(kernel):
    kernel.run("get_ipython().run_cell_magic('trial', 'a', '1')")
    kernel.run("%%time\n%%trial b\n2")
    assert kernel.value("a.best.score, b.best.score") == (1, 2)


STUCK = "x = lt.integer(0, 9)\nif x == 2:\n    import os, signal\n    signal.signal(2, signal.SIG_IGN)\n"
STUCK += "    open('stuck', 'w').write(str(os.getpid()))\n    while True: pass\nx"


@pytest.mark.parametrize("cell", [f"%%trial s --workers 1\n{STUCK}", f"%%time\n%%trial s --workers 1\n{STUCK}"])
def test_interrupt_keeps_what_finished_and_is_raised_again(kernel, tmp_path, cell):
    request = kernel.send(cell)
    pid = int(read_when_written(tmp_path / "stuck"))
    began = time.monotonic()
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).error.startswith("KeyboardInterrupt")
    assert time.monotonic() - began < 2
    assert kernel.value("[t.status for t in s.trials], s.running") == (["ok", "ok", "cancelled"], False)
    assert not is_alive(pid)


@both_paths
def test_a_background_sweep_has_a_snapshot_of_the_notebook(kernel, tmp_path, how):
    kernel.run("import numpy as np, os, time\ndata = np.ones(100_000)")
    kernel.run(
        f"%%trial s --background --isolation {how}\nx = lt.integer(1, 4)\n"
        "while not os.path.exists('go'): time.sleep(0.01)\ndata[0]"
    )
    kernel.run("data[0] = 7")
    assert "still running" in kernel.fails("%%trial s\nx = lt.integer(1, 4)\nx")
    (tmp_path / "go").touch()
    assert kernel.value("s.wait(), [t.score for t in s.trials]") == (True, [1] * 4)


def test_a_trial_does_not_finalise_the_kernels_objects(kernel):
    kernel.run("import os, tempfile\nfolder = tempfile.TemporaryDirectory()\nprint('unflushed', end='')")
    assert kernel.run("%%trial\nfolder = None\nlog = open('log', 'w')\nlog.write('kept');").stdout == ""
    assert kernel.value("os.path.isdir(folder.name), open('log').read()") == (True, "kept")


def test_the_kernel_is_left_as_it_was(new_kernel):
    kernel = new_kernel()
    kernel.run("'x' * 10**6")  # pyzmq starts a thread of its own for the first large message.
    kernel.run("import numpy as np, random, threading\nleaked = []\nnp.random.seed(0)")
    cell = "%%trial -n {} --search tpe\nx = lt.uniform(0, 1)\nleaked.append(np.ones(12_500_000))\nx"
    kernel.run(cell.format(25))
    process = psutil.Process(kernel.pid)
    state = "len(leaked), hash(random.getstate()), np.random.get_state()[2], threading.active_count()"
    before = kernel.descriptors(), process.children(), kernel.value(state)
    memory = process.memory_info().rss
    kernel.run(cell.format(100))
    assert (kernel.descriptors(), process.children(), kernel.value(state)) == before
    assert process.memory_info().rss - memory < 20e6
    assert kernel.value("min(t.peak_memory for t in lt.last().trials)") > 90e6


def test_an_expanded_name_is_the_variable_and_a_callers_local_comes_first(kernel):
    kernel.run("import optuna\ngrid, count = optuna.samplers.GridSampler({'a': [10, 20, 30]}), 5")
    kernel.run(
        "def tune(count):\n"
        "    get_ipython().run_cell_magic('trial', '--search {grid} -n $count', 'a = lt.integer(0, 50)\\na')"
    )
    kernel.run("tune(2)")
    assert kernel.value("[t.score in (10, 20, 30) for t in lt.last().trials]") == [True, True]
