"""PyTorch."""

import contextlib
import functools
import operator
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

import xxhash

from labtrials.integrations import scales
from labtrials.integrations.base import Files, FitReporter, Integration, Observer, is_instance
from labtrials.integrations.networks import Library, digest_of, stride_for
from labtrials.integrations.tensorboard import Scalars
from labtrials.system.forking import hold
from labtrials.system.import_hooks import when_imported
from labtrials.system.patching import wrap_function, wrap_method

_FLAGS = (
    *(f"cudnn.{name}" for name in ("enabled", "benchmark", "deterministic", "allow_tf32", "conv.fp32_precision")),
    *(f"cuda.matmul.{name}" for name in ("allow_tf32", "fp32_precision", "allow_fp16_reduced_precision_reduction")),
    *(f"mkldnn.{name}" for name in ("enabled", "deterministic")),
)
_NO_WRITERS = {"file_writer": None, "all_writers": None}


def _tensors(model: Any) -> list[Any]:
    return [*model.parameters(), *model.buffers()]


def _sample(tensor: Any) -> bytes:
    flat = tensor.detach().reshape(-1)
    sample: bytes = flat[:: stride_for(len(flat))].cpu().float().numpy().tobytes()
    return sample


def _digest(model: Any) -> int | None:
    if not is_instance(model, "torch.nn", "Module"):
        return None
    try:
        # A buffer that is not saved, such as a metric's state or a cache, changes without any training.
        saved = (
            buffer
            for part in model.modules()
            for name, buffer in part._buffers.items()
            if buffer is not None and name not in part._non_persistent_buffers_set
        )
        return digest_of(map(_sample, (*model.parameters(), *saved)))
    except (RuntimeError, ValueError, NotImplementedError):  # They are sharded, lazy or on no device.
        return None


def library_of_modules(name: str, unit: str) -> Library:
    """For a library whose models are torch's modules."""
    return Library(name, unit, _digest, _tensors)


def loss_modules_in_words(model: Any) -> str:
    losses = (each for each in model.modules() if is_instance(each, "torch.nn.modules.loss", "_Loss"))
    return ", ".join(map(scales.function_in_words, losses))


@contextlib.contextmanager
def undisturbed(model: Any) -> Iterator[None]:
    """For measuring it: its device, its modes and the random generator are then as they were."""
    torch = sys.modules["torch"]
    modes, devices = {part: part.training for part in model.modules()}, {each.device for each in model.parameters()}
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode
        if len(devices) == 1 and {each.device for each in model.parameters()} != devices:
            model.to(*devices)


class _States:
    """Tells the run when a whole model's state is saved or loaded. torch calls the same methods for its parts."""

    def __init__(self, observer: Observer, files: Files | None) -> None:
        self._observer, self._files = observer, files
        self._parts: set[int] = set()

    def state_dict(self, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if not args and kwargs.get("destination") is None:
            self._saved(model)
        return original(model, *args, **kwargs)

    def copy(self, original: Any, model: Any) -> Any:
        if id(model) not in self._parts:
            self._parts = set(map(id, model.modules())) - {id(model)}
            self._saved(model)
        return original(model)

    def _saved(self, model: Any) -> None:
        if next(model.parameters(), None) is not None:
            self._observer.model_was_saved(model, _digest)

    def load_state_dict(self, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(model, *args, **kwargs)
        self._observer.model_was_loaded(model, _digest)
        return result

    def load(self, original: Any, /, f: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = original(self._files.to_read(f, is_a_model=True) if self._files else f, *args, **kwargs)
        self._observer.model_was_loaded(loaded, _digest)
        return loaded


def _save(files: Files, original: Any, /, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    with files.writing(f) as own:
        original(obj, own, *args, **kwargs)


def _in_its_own_run(reporter: FitReporter, original: Any, writer: Any) -> Any:
    if writer.file_writer is None:
        writer.log_dir = reporter.folders.for_a_log(str(writer.log_dir))
    return original(writer)


def _default_device(torch: Any) -> Any:
    context = getattr(getattr(torch, "_GLOBAL_DEVICE_CONTEXT", None), "device_context", None)
    return context.device if context else None


def _default_to_its_own_device(torch: Any, undo: contextlib.ExitStack) -> None:
    """A trial numbers the GPUs that it was given from 0, so the notebook's `cuda:1` may name none of them."""
    device, given = _default_device(torch), os.environ.get("CUDA_VISIBLE_DEVICES")
    if device is None or device.type != "cuda" or given is None:
        return
    count = 0 if given in ("", "-1") else len(given.split(","))
    if (device.index or 0) >= count:
        undo.callback(torch.set_default_device, device)
        torch.set_default_device("cuda:0" if count else "cpu")


class Torch(Integration):
    name = "torch"
    distributions = ("torch",)
    preload = has_runtime = True
    import_time_prefixes = ("TORCH_",)
    segment_prefixes = ("torch_",)
    memory_errors = ("OutOfMemoryError",)
    # On a MIG slice, the allocator fails to ask NVML for the figures of its own error, and raises the last one instead.
    memory_phrases = ("can't allocate memory", "MPS backend out of memory", "NVML_SUCCESS == r INTERNAL ASSERT FAILED")

    def fork_hazard(self) -> str | None:
        return "CUDA" if getattr(sys.modules.get("torch.cuda"), "_initialized", False) else None

    def after_fork(self) -> None:
        """A DataLoader with persistent workers would else use the kernel's, and garble their queues."""
        module: Any = sys.modules.get("torch.utils.data.dataloader")
        if module is None:
            return
        iterate = module.DataLoader.__iter__

        def iterate_with_own_workers(loader: Any) -> Any:
            workers = getattr(getattr(loader, "_iterator", None), "_workers", ())
            if any(worker._parent_pid != os.getpid() for worker in workers):
                hold(loader._iterator)
                loader._iterator = None
            return iterate(loader)

        module.DataLoader.__iter__ = iterate_with_own_workers

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        flags = {}
        for path in _FLAGS:
            with contextlib.suppress(AttributeError, RuntimeError):  # Another version's, or set by its other name.
                flags[path] = operator.attrgetter(path)(module.backends)
        calls: dict[str, tuple[Any, ...]] = {
            "set_default_dtype": (module.get_default_dtype(),),
            "set_grad_enabled": (module.is_grad_enabled(),),
            "set_anomaly_enabled": (module.is_anomaly_enabled(), module.is_anomaly_check_nan_enabled()),
        }
        if mode := module.get_deterministic_debug_mode():
            calls["set_deterministic_debug_mode"] = (mode,)
        with contextlib.suppress(RuntimeError):
            if (precision := module.get_float32_matmul_precision()) != "highest":
                calls["set_float32_matmul_precision"] = (precision,)
        if device := _default_device(module):
            calls["set_default_device"] = (str(device),)
        return pickle.dumps((calls, flags))  # Unpickling a dtype would import torch, which the trial may not use.

    def write_settings(self, module: Any, settings: Any) -> None:
        calls, flags = pickle.loads(settings)
        for name, arguments in calls.items():
            getattr(module, name)(*arguments)
        for path, value in flags.items():
            owner, _, name = path.rpartition(".")
            with contextlib.suppress(AttributeError, RuntimeError):
                if operator.attrgetter(path)(module.backends) != value:
                    setattr(operator.attrgetter(owner)(module.backends), name, value)

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        _default_to_its_own_device(module, undo)
        states = _States(reporter.scorebook, reporter.files)
        wrap_method(undo, module.nn.Module, "state_dict", states.state_dict)
        wrap_method(undo, module.nn.Module, "__getstate__", states.copy)
        wrap_method(undo, module.nn.Module, "load_state_dict", states.load_state_dict)
        wrap_function(undo, module.load, states.load)
        if reporter.files:
            wrap_function(undo, module.save, functools.partial(_save, reporter.files))

        def follow_writers(writers: Any) -> None:
            wrap_method(undo, writers.SummaryWriter, "_get_file_writer", functools.partial(_in_its_own_run, reporter))
            Scalars(reporter).follow(writers.SummaryWriter, undo)

        when_imported("torch.utils.tensorboard.writer", follow_writers)

    def is_served(self, value: Any) -> bool:
        return is_instance(value, "torch.utils.tensorboard.writer", "SummaryWriter")

    def serve_here(self, value: Any, own_log: Callable[[str], str]) -> None:
        """It then opens an event file of its own, in the trial's own run."""
        hold(dict(vars(value)))
        vars(value).update(_NO_WRITERS, log_dir=own_log(str(value.log_dir)))

    def draw_seed(self, module: Any) -> int:
        return int(module.randint(2**31, (), device="cpu"))

    def seed(self, module: Any, seed: int) -> None:
        # torch.manual_seed formats a stack trace for each kind of device, which takes milliseconds.
        if module.version.cuda or module.version.hip or sys.platform == "darwin":
            module.manual_seed(seed)
        else:
            module.default_generator.manual_seed(seed)

    def random_state(self, module: Any) -> Any:
        return module.get_rng_state(), module.cuda.get_rng_state_all() if module.cuda.is_initialized() else []

    def set_random_state(self, module: Any, state: Any) -> None:
        module.set_rng_state(state[0])
        module.cuda.set_rng_state_all(state[1][: module.cuda.device_count()])

    def is_generator(self, value: Any) -> bool:
        return is_instance(value, "torch", "Generator") and value is not sys.modules["torch"].default_generator

    def reseed(self, generator: Any, seed: int) -> None:
        generator.manual_seed(xxhash.xxh32_intdigest(generator.get_state().numpy(), seed))

    def limit_threads(self, module: Any, threads: int) -> None:
        module.set_num_threads(threads)

    def reduce(self, value: Any, same_machine: bool) -> Any:
        torch = sys.modules["torch"]
        if self.is_served(value):
            return object.__new__, (type(value),), vars(value) | _NO_WRITERS
        if _is_persistent_iterator(value):
            return type(None), ()  # Its DataLoader then starts new workers.
        if type(value) is torch.Tensor and not value.requires_grad:
            with contextlib.suppress(TypeError, RuntimeError):  # On a device, sparse, or of a type that NumPy lacks.
                return torch.from_numpy, (value.numpy(),)
        return NotImplemented

    def content(self, value: Any) -> tuple[Any, ...] | None:
        torch = sys.modules["torch"]
        if not isinstance(value, torch.Tensor):
            return () if _is_persistent_iterator(value) else None
        tensor = value.detach()
        if tensor.is_nested:
            return tuple(tensor.unbind())
        if tensor.is_quantized:
            return str(tensor.dtype), tensor.dequantize()
        head = (str(tensor.dtype), str(tensor.layout), value.requires_grad, *tensor.shape)
        if tensor.layout != torch.strided:
            entries = tensor.to_sparse_coo().coalesce()
            return *head, entries.indices(), entries.values()
        flat = tensor.cpu().resolve_conj().resolve_neg().reshape(-1).contiguous()
        # As bytes, since NumPy lacks bfloat16 and others. A lone element may keep its stride, which a view refuses.
        flat = flat if len(flat) > 1 else flat.new_empty(len(flat)).copy_(flat)
        return *head, xxhash.xxh3_128_digest(flat.view(torch.uint8).numpy())


def _is_persistent_iterator(value: Any) -> bool:
    return type(value).__name__ == "_MultiProcessingDataLoaderIter" and value._persistent_workers
