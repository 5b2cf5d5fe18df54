"""TensorFlow, apart from Keras."""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import xxhash

from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.tensorboard import Scalars
from labtrials.system import processes
from labtrials.system.patching import wrap_function

_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def is_tf_function(value: Any) -> bool:
    return is_instance(value, "tensorflow.python.types.core", "PolymorphicFunction")


def is_dataset(value: Any) -> bool:
    return is_instance(value, "tensorflow.python.data.ops.dataset_ops", "DatasetV2")


def _rebuild_tf_function(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import tensorflow as tf

    return tf.function(function, **options)


def _dataset_graph(dataset: Any) -> Any:
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.python.data.ops.options import ExternalStatePolicy

    serialized = dataset._as_serialized_graph(
        strip_device_assignment=True, external_state_policy=ExternalStatePolicy.IGNORE
    )
    return GraphDef.FromString(serialized.numpy())


def _nodes(graph: Any) -> list[Any]:
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def _portable_graph(dataset: Any) -> Any:
    graph = _dataset_graph(dataset)
    if any(node.op in _PYTHON_OPS for node in _nodes(graph)):
        raise pickle.PicklingError("this dataset calls Python code (from_generator or py_function)")
    return graph


def _rebuild_dataset(graph: bytes, element_spec: Any) -> Any:
    import tensorflow as tf

    with tf.device("CPU"):
        return tf.data.experimental.from_variant(tf.raw_ops.DatasetFromGraph(graph_def=graph), element_spec)


def _steps_and_constants(graph: Any) -> tuple[list[str], list[bytes]]:
    """Less the handles and the shuffle seeds, which are new each time that a dataset is made."""
    nodes = _nodes(graph)
    seeds = {name for node in nodes if node.op.startswith("ShuffleDataset") for name in node.input[2:]}
    tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const" and node.name not in seeds)
    constants = (each.SerializeToString() for each in tensors if not each.resource_handle_val)
    return [node.op for node in nodes], [*map(xxhash.xxh3_128_digest, constants)]


def format_1_dataset_content(dataset: Any) -> Any:
    steps, constants = _steps_and_constants(_dataset_graph(dataset))
    return sorted(steps), sorted(constants)


class TensorFlow(Integration):
    name = "tensorflow"
    distributions = ("tensorflow", "tensorflow-cpu")
    preload = has_runtime = True
    thread_variables = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    import_time_prefixes = ("TF_",)
    cluster_variables = ("TF_USE_LEGACY_KERAS", "TF_CPP_MIN_LOG_LEVEL", "TF_DETERMINISTIC_OPS", "TF_ENABLE_ONEDNN_OPTS")
    # Left alone, it takes most of the device at once, and the memory curve says nothing.
    worker_environment: ClassVar = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    memory_errors = ("ResourceExhaustedError",)

    def fork_hazard(self) -> str | None:
        context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
        started = getattr(context, "_context_handle", None) is not None or processes.has_thread(rb"tf_Compute")
        return "TensorFlow" if started else None

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        deterministic = sys.modules["tensorflow.python.framework.config"].is_op_determinism_enabled()
        context = sys.modules["tensorflow.python.eager.context"].context_safe()
        listed = getattr(context, "_physical_devices", None) and module.config.list_physical_devices("GPU")
        # A kernel that has no GPU has hidden none, and a cluster may have some.
        gpus_hidden = bool(listed) and not module.config.get_visible_devices("GPU")
        tf32, jit = (
            module.config.experimental.tensor_float_32_execution_enabled(),
            getattr(context, "_optimizer_jit", None),
        )
        optimizer = dict(getattr(context, "_optimizer_experimental_options", {}))
        eagerly, level = module.config.functions_run_eagerly(), module.get_logger().level
        return eagerly, deterministic, gpus_hidden, level, tf32, jit, optimizer

    def write_settings(self, module: Any, settings: Any) -> None:
        eagerly, deterministic, gpus_hidden, level, tf32, jit, optimizer = settings
        module.config.experimental.enable_tensor_float_32_execution(tf32)
        if jit is not None:
            module.config.optimizer.set_jit(jit)
        if optimizer:
            module.config.optimizer.set_experimental_options(optimizer)
        module.config.run_functions_eagerly(eagerly)
        module.get_logger().setLevel(level)
        if deterministic:
            module.config.experimental.enable_op_determinism()
        if gpus_hidden:
            module.config.set_visible_devices([], "GPU")

    def seed(self, module: Any, seed: int) -> None:
        module.random.set_seed(seed)

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        def in_its_own_run(original: Any, /, logdir: Any, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(logdir, str | os.PathLike):
                return original(logdir, *args, **kwargs)
            writer = original(reporter.folders.for_a_log(os.fspath(logdir)), *args, **kwargs)
            folders[id(writer)] = os.fspath(logdir)
            return writer

        def scalar(original: Any, /, name: str, data: Any, step: Any = None, *args: Any, **kwargs: Any) -> Any:
            was_written = original(name, data, step, *args, **kwargs)
            if module.executing_eagerly() and was_written:  # Inside a tf.function, it has no value yet.
                folder = folders.get(id(summaries._summary_state.writer), "")
                scalars.note(folder, {name: data}, summaries.get_step() if step is None else step)
            return was_written

        summaries, scalars = sys.modules["tensorflow.python.ops.summary_ops_v2"], Scalars(reporter)
        folders: dict[int, str] = {}
        wrap_function(undo, summaries.create_file_writer_v2, in_its_own_run)
        if hasattr(module.summary, "scalar"):
            wrap_function(undo, module.summary.scalar, scalar)

    def reset(self, module: Any) -> None:
        """Else it would warn a run of retracing, for the tracing that earlier runs did."""
        functions = sys.modules["tensorflow.python.eager.polymorphic_function.polymorphic_function"]
        functions._frequent_tracing_detector_manager._detectors.clear()

    def is_generator(self, value: Any) -> bool:
        return is_instance(value, "tensorflow.python.ops.stateful_random_ops", "Generator")

    def reseed(self, generator: Any, seed: int) -> None:
        generator.reset_from_seed(xxhash.xxh32_intdigest(generator.state.numpy(), seed))

    def reduce(self, value: Any, same_machine: bool) -> Any:
        if is_tf_function(value):
            options = {
                "input_signature": value.input_signature,
                "autograph": value._autograph,
                "jit_compile": value._jit_compile,
                "reduce_retracing": value._reduce_retracing,
            }
            return _rebuild_tf_function, (value.python_function, options)
        if is_dataset(value):
            # Its graph goes on reshuffling each epoch, which Dataset.save and load would not.
            return _rebuild_dataset, (_portable_graph(value).SerializeToString(), value.element_spec)
        return NotImplemented

    def content(self, value: Any) -> tuple[Any, ...] | None:
        if is_tf_function(value):
            return (value.python_function,)
        if is_dataset(value):
            return _steps_and_constants(_portable_graph(value))
        tf = sys.modules["tensorflow"]
        if isinstance(value, tf.RaggedTensor):
            return value.flat_values, *value.nested_row_splits
        return (value.numpy(),) if isinstance(value, tf.Tensor | tf.Variable) else None
