import os
import subprocess
import sys
import threading
import time

import pytest
from support.fake_nvml import FakeNvml
from support.waiting import wait_until

import labtrials as lt
from labtrials.integrations import cuda
from labtrials.system import gpus

GB = 10**9
HAS_GPU = bool(gpus.choose_devices(None))


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.syspath_prepend((fake := FakeNvml(tmp_path / "nvml", devices=4)).folder)
    gpus._models.cache_clear()
    yield fake
    gpus._models.cache_clear()


def devices_of_running_trials(count, **options):
    def hold(k):
        print(repr(os.environ.get("CUDA_VISIBLE_DEVICES")), flush=True)
        threading.Event().wait()

    sweep = lt.sweep(hold, {"k": lt.integer(1, 9)}, background=True, **options)
    wait_until(lambda: sum(trial.output.endswith("\n") for trial in sweep.trials) >= count)
    sweep.stop()
    return [eval(trial.output) for trial in sweep.trials]


@pytest.mark.parametrize(
    ("visible", "options", "expected"),
    [
        (None, {}, ["0", "1", "2", "3"]),
        ("3,1", {}, ["3", "1"]),
        ("2,-1,0", {}, ["2"]),
        (None, {"gpus": [1, 2], "workers": 3}, ["1", "2", "1"]),
        (None, {"gpus_per_trial": 2}, ["0,1", "2,3"]),
        (None, {"gpus_per_trial": 0, "workers": 1}, [""]),
    ],
)
def test_devices_are_handed_out(nvml, monkeypatch, visible, options, expected):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices_of_running_trials(len(expected), **options) == expected


def test_one_lost_device_costs_only_itself(nvml):
    nvml.trouble = "one is lost"  # NVML lists it second.
    with pytest.warns(lt.LabtrialsWarning, match="GPU 1 does not answer"):
        assert devices_of_running_trials(3) == ["0", "2", "3"]


def test_a_device_whose_name_cannot_be_read_is_used(nvml):
    nvml.trouble = "a name that is no text"
    assert gpus.choose_devices(None) == ("0", "1", "2", "3")


@pytest.mark.skipif(HAS_GPU, reason="it names devices that a real machine may lack")
@pytest.mark.parametrize("isolation", ["fork", "clean"])
def test_the_default_torch_device_is_one_that_the_trial_has(kernel, isolation):
    kernel.run("import torch\ntorch.set_default_device('cuda:1')")
    kernel.run("def device(): return str(torch._GLOBAL_DEVICE_CONTEXT.device_context.device)")
    given = ["gpus=[1]", "gpus=[0, 1], gpus_per_trial=2", "gpus_per_trial=0"]
    found = [kernel.value(f"lt.run(device, {options}, isolation={isolation!r}).value") for options in given]
    kernel.run("torch.set_default_device(None)")
    assert found == ["cuda:0", "cuda:1", "cpu"]


def test_devices_that_are_not_there_are_refused(nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with pytest.raises(lt.SetupError, match="CUDA_VISIBLE_DEVICES='1' allows only: 1"):
        lt.run(int, gpus=0)
    with pytest.raises(lt.SetupError, match="only the GPUs 1"):
        lt.run(int, gpus_per_trial=2)


@pytest.mark.parametrize("trouble", [None, "ids of the host", "processes not permitted", "no sizes"])
def test_each_trial_has_its_device_memory(nvml, trouble):
    nvml.trouble = trouble
    sweep = lt.sweep(
        lambda size: (nvml.allocate(size * GB), time.sleep(600)), {"size": lt.choice([1, 2])}, background=True
    )
    wait_until(lambda: [trial.peak_gpu_memory for trial in sweep.trials] == [GB, 2 * GB])
    sweep.stop()
    assert max(max(trace.y) for trace in sweep.plot("memory").data if "GPU" in trace.name) == 2000


def test_the_last_reading_is_taken_at_the_end(nvml):
    assert lt.run(nvml.allocate, {"size": GB}).peak_gpu_memory == GB


def test_a_device_is_handed_on_only_when_the_last_trials_processes_are_gone(nvml):
    def train(k):
        before = len(nvml.users(0))
        if not os.fork():
            os.setsid()
            nvml.allocate(GB)
            time.sleep(600)
        wait_until(lambda: len(nvml.users(0)) > before)
        return before

    assert [trial.score for trial in lt.sweep(train, {"k": lt.integer(1, 6)}, gpus=0).trials] == [0] * 6


@pytest.mark.parametrize("trouble", ["Driver Not Loaded", "Insufficient Permissions"])
def test_without_a_driver_all_is_silent(nvml, capsys, trouble):
    nvml.trouble = trouble
    trial = lt.run(lambda: "CUDA_VISIBLE_DEVICES" in os.environ)
    assert (trial.value, trial.peak_gpu_memory, capsys.readouterr().out) == (False, None, "")


def test_frameworks_allocate_on_demand():
    names = ("TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE")
    assert lt.run(lambda: [os.environ[name] for name in names]).value == ["true", "false"]


def test_a_kernel_that_has_started_cuda_takes_the_clean_path_and_is_told_what_it_holds(nvml, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(cuda, "is_started", lambda: True)
    assert lt.run(int).status == "ok"
    assert "clean template, because CUDA has already run" in (said := capsys.readouterr().out) and "holds" not in said
    monkeypatch.setattr(cuda, "has_context", lambda: True)
    nvml.allocate(2 * GB)
    assert lt.run(int).status == "ok" and "holds 2 GB of GPU memory" in capsys.readouterr().out


def test_the_device_that_is_handed_out_is_the_one_that_is_measured(nvml, monkeypatch):
    monkeypatch.delitem(sys.modules, "pynvml", raising=False)  # Dask imports it.
    nvml.trouble = "ids of the host"
    trial = lt.run(lambda: nvml.allocate(GB) or [os.environ["CUDA_DEVICE_ORDER"]], gpus=1)
    assert (trial.value, trial.peak_gpu_memory) == (["PCI_BUS_ID"], GB)
    assert "pynvml" not in sys.modules and lt.run(lambda: ["pynvml" in sys.modules]).value == [False]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    nvml.trouble = "mixed models"
    gpus._models.cache_clear()
    with pytest.warns(UserWarning, match="Set CUDA_DEVICE_ORDER=PCI_BUS_ID"):
        lt.run(int)


def test_the_search_keeps_under_the_devices_memory_and_large_trials_take_turns_on_it(nvml):
    def train(size):
        if size * GB > 8 * GB:
            raise RuntimeError("CUDA out of memory")
        nvml.allocate(int(size * GB))
        time.sleep(0.2)
        return {"loss": -size, "held": sum(nvml.users(0).values())}

    starts = [{"size": size} for size in (0.5, 1, 2, 3)]
    sweep = lt.sweep(train, {"size": lt.loguniform(0.5, 60)}, n=20, gpus=0, workers=2, seed=0, start_from=starts)
    assert (sweep.df.status[10:] == "oom").sum() <= 3 and sweep.best.peak_gpu_memory > 6 * GB
    assert sweep.df.held[8:].max() <= 8 * GB


def test_running_out_of_a_mig_slice_reads_oom():
    def allocate():
        raise RuntimeError('NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":830')

    assert lt.run(allocate).status == "oom"


ON_REAL_GPU = """
import ctypes, labtrials as lt
from labtrials.integrations.cuda import is_started

def hold(size):
    cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(size)) == 0

small, large = (lt.run(hold, {"size": size}).peak_gpu_memory for size in (10**7, 10**9))
assert 0.9e9 < large - small < 1.1e9, (small, large)
assert not is_started()
hold(10**7)
assert lt.run(hold, {"size": 10**7}).status == "ok"
"""


@pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
def test_on_a_real_gpu():
    said = subprocess.run([sys.executable, "-c", ON_REAL_GPU], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert said.count("because CUDA has already run") == 1 and "of GPU memory itself" in said
