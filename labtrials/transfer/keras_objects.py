"""What Keras and TensorFlow objects need in order to be rebuilt in another process."""

import contextlib
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from labtrials.system.modules import package_of

_FRAMEWORKS = ("keras", "tensorflow", "builtins")
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def _is_instance(value: Any, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and issubclass(type(value), kind)


def is_model(value: Any) -> bool:
    return _is_instance(value, "keras.src.models.model", "Model")


def is_saveable(value: Any) -> bool:
    """A model, layer, optimizer, loss or metric."""
    return _is_instance(value, "keras.src.saving.keras_saveable", "KerasSaveable")


def is_tf_function(value: Any) -> bool:
    return _is_instance(value, "tensorflow.python.types.core", "PolymorphicFunction")


def is_dataset(value: Any) -> bool:
    return _is_instance(value, "tensorflow.python.data.ops.dataset_ops", "DatasetV2")


def custom_objects(root: Any) -> list[Any]:
    """The user's classes and functions inside a Keras object. Its file holds only their names."""
    found: dict[int, Any] = {}
    seen, queue = {id(root)}, [root]
    for item in queue:
        ours = package_of(item) not in _FRAMEWORKS
        if isinstance(item, types.FunctionType | type) or is_tf_function(item):
            if ours or (is_tf_function(item) and item.python_function.__module__ == "__main__"):
                found[id(item)] = item
            continue
        if isinstance(item, dict):
            parts = list(item.values())
        elif isinstance(item, list | tuple):
            parts = list(item)
        elif hasattr(type(item), "get_config") or package_of(type(item)) == "keras":
            parts = [type(item), *getattr(item, "__dict__", {}).values()]
        else:
            continue
        queue += [part for part in parts if id(part) not in seen]
        seen.update(map(id, parts))
    return list(found.values())


@contextlib.contextmanager
def knowing(customs: list[Any]) -> Iterator[None]:
    """While inside, Keras finds these objects by name, and a saved lambda gets its globals back."""
    import keras
    from keras.src.utils import python_utils

    load_function = python_utils.func_load

    def with_its_globals(*args: Any, **kwargs: Any) -> Any:
        loaded = load_function(*args, **kwargs)
        for known in customs:
            if getattr(known, "__code__", None) == loaded.__code__:
                return types.FunctionType(
                    loaded.__code__, known.__globals__, None, loaded.__defaults__, loaded.__closure__
                )
        return loaded

    names = {name: each for each in customs for name in (each.__name__, keras.saving.get_registered_name(each))}
    python_utils.func_load = with_its_globals
    try:
        with keras.saving.custom_object_scope(names):
            yield
    finally:
        python_utils.func_load = load_function


def _rebuild_saveable(customs: list[Any], rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with knowing(customs):
        return rebuild(*arguments)


def _rebuild_tf_function(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import tensorflow as tf

    return tf.function(function, **options)


def dataset_graph(dataset: Any) -> Any:
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.python.data.ops.options import ExternalStatePolicy

    serialized = dataset._as_serialized_graph(
        strip_device_assignment=True, external_state_policy=ExternalStatePolicy.IGNORE
    )
    return GraphDef.FromString(serialized.numpy())


def graph_nodes(graph: Any) -> list[Any]:
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def _rebuild_dataset(graph: bytes, element_spec: Any) -> Any:
    import tensorflow as tf

    with tf.device("CPU"):
        return tf.data.experimental.from_variant(tf.raw_ops.DatasetFromGraph(graph_def=graph), element_spec)


def reduce(value: Any) -> Any:
    """A recipe for pickle, or NotImplemented for a value that needs no help."""
    if is_saveable(value):
        return _rebuild_saveable, (custom_objects(value), *value.__reduce__())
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
        graph = dataset_graph(value)
        if any(node.op in _PYTHON_OPS for node in graph_nodes(graph)):
            raise pickle.PicklingError("this dataset calls Python code (from_generator or py_function)")
        return _rebuild_dataset, (graph.SerializeToString(), value.element_spec)
    return NotImplemented
