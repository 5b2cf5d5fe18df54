"""Settings, logging and threads: a trial does the same however its worker was started."""

import multiprocessing
import os
import tempfile

import pytest

import labtrials as lt

SETTINGS = {
    "torch": (
        "import torch\ntorch.use_deterministic_algorithms(True, warn_only=True); torch.set_grad_enabled(False)\n"
        "torch.set_float32_matmul_precision('high'); torch.backends.cudnn.benchmark = True",
        "torch.get_deterministic_debug_mode(), torch.is_grad_enabled(), torch.get_float32_matmul_precision(), "
        "torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32",
    ),
    "jax": (
        "import jax\njax.config.update('jax_default_matmul_precision', 'highest')\n"
        "jax.config.update('jax_numpy_dtype_promotion', 'strict')",
        "jax.config.jax_default_matmul_precision, jax.config.jax_numpy_dtype_promotion == 'strict'",
    ),
    "tensorflow": (
        "import tensorflow as tf\ntf.config.optimizer.set_jit(True)\n"
        "tf.config.experimental.enable_tensor_float_32_execution(False)",
        "tf.config.optimizer.get_jit(), tf.config.experimental.tensor_float_32_execution_enabled()",
    ),
    "pandas": (
        "import numpy as np, pandas as pd\npd.set_option('compute.use_numexpr', False); np.set_printoptions(2)",
        "pd.get_option('compute.use_numexpr'), str(np.array([1 / 3]))",
    ),
}
LOGGING = """
import logging, logging.handlers, queue
direct, queued, records = logging.getLogger("direct"), logging.getLogger("queued"), queue.Queue(2)
direct.setLevel("INFO"); queued.setLevel("INFO")
direct.handlers, queued.handlers = [logging.FileHandler("direct.log", "w")], [logging.handlers.QueueHandler(records)]
direct.handlers[0].setFormatter(logging.Formatter("%(levelname)s %(message)s"))
(listener := logging.handlers.QueueListener(records, logging.FileHandler("queued.log"))).start()
direct.info("before")
"""


@pytest.mark.parametrize("library", SETTINGS)
@pytest.mark.slow
def test_global_settings_follow(new_kernel, library):
    kernel, (setup, reading) = new_kernel(), SETTINGS[library]
    kernel.run(f"{setup}\ndef read(): return [{reading}]")
    assert kernel.value("lt.run(read, isolation='clean').value") == kernel.value("read()")


def test_records_reach_the_notebooks_handlers_once(kernel, isolation, tmp_path):
    kernel.run(LOGGING)
    said = kernel.run(
        f"%%trial --isolation {isolation}\nfor i in range(3): direct.info(i); queued.info(i); direct.debug(i)"
    )
    kernel.run("listener.stop()")
    assert (tmp_path / "direct.log").read_text() == "INFO before\nINFO 0\nINFO 1\nINFO 2\n"
    assert (tmp_path / "queued.log").read_text() == "0\n1\n2\n" and said.stderr == ""


@pytest.mark.slow
def test_a_summary_writer_from_the_notebook_gets_every_point(new_kernel):
    kernel = new_kernel()
    kernel.run("from torch.utils.tensorboard import SummaryWriter\nwriter = SummaryWriter('runs')")
    kernel.run("from tensorboard.backend.event_processing.event_accumulator import EventAccumulator")
    for how in ("fork", "clean"):
        said = kernel.run(f"%%trial --isolation {how}\nfor step in range(50): writer.add_scalar({how!r}, 1, step)")
        assert kernel.value(f"len(EventAccumulator('runs').Reload().Scalars({how!r}))") == 50
        assert "served by a thread" not in said.stderr


@pytest.mark.parametrize(
    ("setup", "use"),
    [
        (
            "threading.Thread(target=lambda: [*iter(shared.get, None)], daemon=True).start()",
            "shared.put(1); shared.join()",
        ),
        ("shared = multiprocessing.pool.ThreadPool(1)", "shared.map(abs, [1])"),
    ],
)
def test_another_object_that_a_thread_serves_is_named_and_never_hangs(kernel, setup, use):
    kernel.run(f"import multiprocessing.pool, queue, threading\nshared = queue.Queue()\n{setup}")
    said = kernel.attempt(f"%%trial\n{use}")
    assert "'shared' is served by a thread" in said.stderr and "would wait for ever. 'shared'" in said.error
    assert kernel.run("%%trial\n1").stderr == ""
    kernel.run("shared.put(None) if hasattr(shared, 'put') else shared.terminate()")


def test_a_long_tmpdir_leaves_room_for_a_socket(tmp_path, monkeypatch, isolation):
    def use_a_socket():
        with multiprocessing.get_context("fork").Manager() as manager:
            return [len(manager.list([1])), tempfile.gettempdir(), os.path.realpath(tempfile.gettempdir())]

    (long := tmp_path / ("x" * 60)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    count, short, real = lt.run(use_a_socket, isolation=isolation).value
    assert count == 1 and real.startswith(str(long)) and not [*long.iterdir()]
    assert not os.path.lexists(os.path.dirname(os.path.dirname(short)))


def test_a_module_that_starts_a_runtime_as_it_is_imported_does_not_spoil_the_template(new_kernel, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    work = "polars.DataFrame({'a': range(99999)}).group_by(polars.col('a') % 3).len().height"
    (folder / "eager.py").write_text(f"import polars\ndef work(): return {work}\nwork()")
    kernel = new_kernel()
    kernel.run(f"import psutil, sys\nsys.path.append({str(folder)!r})\nimport eager")
    for cell, score in (("eager.work()", 3), ("1 + ('eager' in sys.modules)", 1), ("eager.work()", 3)):
        kernel.run(f"%%trial --trial-timeout 30\nassert 'template' in str(psutil.Process().cmdline())\n{cell}")
        assert kernel.value("lt.last().best.score") == score
