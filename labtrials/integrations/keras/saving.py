"""Rebuilding Keras's objects in another process exactly as they were."""

import contextlib
import inspect
import pickle
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

from labtrials.core.plain import is_plain, to_plain
from labtrials.integrations.base import is_instance
from labtrials.integrations.tensorflow import is_tf_function
from labtrials.system.modules import package_of

_FRAMEWORKS = ("keras", "tf_keras", "tensorflow", "builtins")

Repairs = list[tuple[int, str, Any]]
"""The attributes that a config does not bring back: a position among `layers_of`, a name and a value."""


def patch(undo: contextlib.ExitStack, owner: Any, name: str, replacement: Any) -> None:
    undo.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, replacement)


def note_constructor_arguments(keras: Any, undo: contextlib.ExitStack) -> None:
    """Keras notes a layer's arguments for its config, but takes a subclassed model to have been given none."""
    from keras.src.saving.serialization_lib import SerializableDict

    original = vars(keras.Model)["__new__"]

    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        model = original(cls, *args, **kwargs)
        if _is_custom(model):
            names = inspect.getfullargspec(cls.__init__).args[1:]
            given = dict(zip(names, args, strict=False)) | kwargs
            plain = {name: to_plain(each) for name, each in given.items() if is_plain(each) and name != "name"}
            defaults = getattr(vars(model).get("_auto_config"), "config", {})
            vars(model)["_auto_config"] = SerializableDict(**defaults | plain)
        return model

    patch(undo, keras.Model, "__new__", staticmethod(new))


def is_saveable(value: Any) -> bool:
    """A model, layer, optimizer, loss or metric."""
    return is_instance(value, "keras.src.saving.keras_saveable", "KerasSaveable")


def _is_layer(value: Any) -> bool:
    return is_instance(value, "keras.src.layers.layer", "Layer") or is_instance(value, "tf_keras.layers", "Layer")


def _is_custom(value: Any) -> bool:
    return package_of(type(value)) not in _FRAMEWORKS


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
        elif hasattr(type(item), "get_config") or package_of(type(item)) in ("keras", "tf_keras"):
            parts = [type(item), *getattr(item, "__dict__", {}).values()]
        else:
            continue
        queue += [part for part in parts if id(part) not in seen]
        seen.update(map(id, parts))
    return list(found.values())


def needed_by_name(root: Any) -> list[Any]:
    """Less a model's own traced methods, which its constructor makes, and which would take the model along."""
    return [each for each in custom_objects(root) if not inspect.ismethod(getattr(each, "python_function", None))]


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
    with contextlib.ExitStack() as undo, keras.saving.custom_object_scope(names):
        patch(undo, python_utils, "func_load", with_its_globals)
        for kind in (keras.Operation, keras.Model):
            patch(undo, kind, "from_config", classmethod(_for_any_constructor(vars(kind)["from_config"].__func__)))
        yield


def _for_any_constructor(from_config: Callable[..., Any]) -> Callable[..., Any]:
    """Keras passes these three to a subclass that takes no `**kwargs` too. `find_repairs` keeps what they said."""

    def lenient(cls: Any, config: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        taken = inspect.getfullargspec(cls.__init__)
        refused = set() if taken.varkw else {"name", "trainable", "dtype"}.difference(taken.args, taken.kwonlyargs)
        if package_of(cls) not in _FRAMEWORKS and "input_layers" not in config:
            config = {name: each for name, each in config.items() if name not in refused}
        return from_config(cls, config, *args, **kwargs)

    return lenient


def unnamed(config: Any) -> Any:
    """Keras numbers its layers' names as it makes them, so they differ from one run of a cell to the next."""
    if isinstance(config, dict):
        skipped = ("name", "keras_history", "shared_object_id", "input_layers", "output_layers")
        return {key: unnamed(each) for key, each in config.items() if key not in skipped}
    return [unnamed(each) for each in config] if isinstance(config, list | tuple) else config


def config_of(saveable: Any) -> dict[str, Any]:
    """Without a lambda's code, which has the name of its cell's file in it."""

    def without_code(config: Any) -> Any:
        if isinstance(config, dict):
            return {} if config.get("class_name") == "__lambda__" else {k: without_code(v) for k, v in config.items()}
        return [*map(without_code, config)] if isinstance(config, list) else config

    try:
        return dict(without_code(unnamed(saveable.get_config())))
    except NotImplementedError:
        return {}


def _untracked(value: Any) -> Any:
    """Keras wraps a layer's lists and dicts."""
    if isinstance(value, dict | list) and package_of(type(value)) in _FRAMEWORKS:
        return {k: _untracked(v) for k, v in value.items()} if isinstance(value, dict) else [*map(_untracked, value)]
    return tuple(map(_untracked, value)) if type(value).__name__ in ("tuple", "_TupleWrapper") else value


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(each)]
    return [value]


def layers_of(root: Any) -> list[Any]:
    """It and all the layers in it, in an order that a rebuilt one has too."""
    found = {id(root): root} if _is_layer(root) else {}
    queue = list(found.values())
    for layer in queue:
        is_graph = any(is_instance(layer, "keras.src.models", kind) for kind in ("Functional", "Sequential"))
        is_graph = is_graph or is_instance(layer, "tf_keras.src.engine.functional", "Functional")
        own = [each for name, each in sorted(vars(layer).items()) if name[0] != "_" or name in _mentioned(type(layer))]
        for part in filter(_is_layer, _leaves([layer.layers if is_graph else [], own])):
            if id(part) not in found:
                queue.append(found.setdefault(id(part), part))
    return queue


def _mentioned(kind: type) -> set[str]:
    """The names in the user's own methods."""
    members = (each for base in kind.__mro__ if package_of(base) not in _FRAMEWORKS for each in vars(base).values())
    functions = (inspect.unwrap(getattr(each, "fget", each)) for each in members)
    codes = [each.__code__ for each in functions if isinstance(each, types.FunctionType)]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return {name for code in codes for name in code.co_names}


def own_attributes(layer: Any) -> dict[str, Any]:
    """What the user's code keeps on a layer, less what Keras saves itself and what only a trace can use."""

    def is_kept(leaf: Any) -> bool:
        kinds = {base.__name__ for base in type(leaf).__mro__}
        tracked = is_saveable(leaf) or is_instance(leaf, "keras", "Variable") or package_of(type(leaf)) == "tf_keras"
        return not tracked and kinds.isdisjoint(("SymbolicTensor", "KerasTensor", "Tracer", "SeedGenerator", "History"))

    names = sorted(_mentioned(type(layer)) & vars(layer).keys() - {"name", "built", "build", "input_spec"})
    return {name: _untracked(vars(layer)[name]) for name in names if all(map(is_kept, _leaves(vars(layer)[name])))}


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if callable(first) and callable(second):
        first, second = (getattr(each, "__func__", each) for each in map(inspect.unwrap, (first, second)))
        if isinstance(first, types.FunctionType) and isinstance(second, types.FunctionType):
            ours, theirs = (
                [cell.cell_contents for cell in each.__closure__ or () if not _is_layer(cell.cell_contents)]
                for each in (first, second)
            )
            return first.__code__ == second.__code__ and all(map(_same, ours, theirs))
    try:
        equal = type(first) is type(second) and first == second
        return bool(equal if isinstance(equal, bool) else equal.__array__().all())
    except Exception:  # Any object can be an attribute, and need not compare.
        return False


def repair(model: Any, repairs: Repairs) -> Any:
    layers = layers_of(model) if repairs else []
    for position, name, value in repairs:
        setattr(layers[position], name, value)
    return model


def twin_of(model: Any, customs: list[Any]) -> Any:
    """What loading would build, before it gets its weights."""
    import keras

    config, state = keras.saving.serialize_keras_object(model), random.getstate()
    config.pop("compile_config", None)
    try:
        with knowing(customs):
            return keras.saving.deserialize_keras_object(config, safe_mode=False)
    finally:
        random.setstate(state)  # Keras draws its seeds from it.


def find_repairs(model: Any, build_again: Callable[[], Any]) -> Repairs:
    """A subclass's config can leave out anything, so the model is built again from it, and the two are compared."""
    layers = layers_of(model)
    if not (custom := [type(each).__name__ for each in layers if _is_custom(each)]):
        return []
    advice = f"Give {' and '.join(dict.fromkeys(custom))} a get_config that returns every argument of __init__"
    try:
        twins = layers_of(twin := build_again())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise pickle.PicklingError(f"Keras could not build it again. {advice} ({error!s:.200})") from error

    def shapes(layer: Any) -> Any:
        return type(layer), sorted(tuple(each.shape) for each in layer.weights)

    if [*map(shapes, layers)] != [*map(shapes, twins)]:
        raise pickle.PicklingError(f"it would come back with other layers than it has. {advice}")
    repairs: Repairs = []
    for position, (layer, other) in enumerate(zip(layers, twins, strict=True)):
        config, other_config = config_of(layer), config_of(other)
        wanted = {name: vars(layer)[name] for name in config.keys() & vars(layer) if config[name] != other_config[name]}
        wanted = {name: _untracked(each) for name, each in wanted.items() if not any(map(_is_layer, _leaves(each)))}
        others = own_attributes(other)
        wanted |= {name: each for name, each in own_attributes(layer).items() if not _same(each, others.get(name, ...))}
        # Loading gives the layers inside a subclass the global policy of that time.
        if "mixed" in (policy := layer.dtype_policy.name) or policy != other.dtype_policy.name:
            wanted["dtype_policy"] = policy
        if layer.trainable != other.trainable:
            other.trainable = wanted["trainable"] = layer.trainable
        repairs += [(position, name, value) for name, value in sorted(wanted.items())]
    repair(twin, repairs)
    for layer, other in zip(layers, twins, strict=True):
        if not _is_custom(layer) and config_of(layer) != config_of(other):
            raise pickle.PicklingError(f"its layer {layer.name} would come back with other settings. {advice}")
    return repairs
