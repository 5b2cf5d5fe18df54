"""What a Keras model's loss is made of, and measures that its settings do not change."""

import re
from collections.abc import Mapping
from typing import Any

from labtrials.integrations import rows, scales

_NO_SETTINGS = ("name", "reduction", "dtype", "axis", "from_logits", "fn")


def _in_words(part: Any) -> str:
    """A loss or a regulariser in any of the forms that Keras takes, or several of them."""
    if isinstance(part, Mapping | list | tuple):
        return ", ".join(map(_in_words, part.values() if isinstance(part, Mapping) else part))
    if part is None or isinstance(part, str | int | float):
        return str(part or "")
    if type(part).__module__.partition(".")[0] in ("keras", "tf_keras"):
        settings = {name: each for name, each in part.get_config().items() if name not in _NO_SETTINGS}
        return f"{type(part).__name__}({scales.settings_in_words(settings)})"
    return scales.function_in_words(part)


def _layers(model: Any) -> list[Any]:
    return list(model._flatten_layers())


def weight_penalties(model: Any) -> str:
    """In words. Keras 3 has them on its variables, and Keras 2 on its layers."""
    found = [getattr(each, "regularizer", None) for each in model.weights]
    if not hasattr(model, "_get_regularization_losses"):
        members = (pair for layer in _layers(model) for pair in vars(layer).items())
        found = [each for name, each in members if name.endswith("_regularizer") and "activity" not in name]
    return ", ".join(sorted({f"the penalty {_in_words(each)}" for each in found if each is not None}))


def weight_penalty(model: Any) -> float:
    """What they add to the loss now."""
    if hasattr(model, "_get_regularization_losses"):
        terms = model._get_regularization_losses()
    else:
        terms = [term() for layer in _layers(model) for term in layer._callable_losses]
    return sum(float(rows.as_array(each).sum()) for each in terms if each is not None)


def loss_in_words(model: Any) -> str:
    """All that goes into its loss, but for the penalties on its weights."""
    compiled = getattr(model, "_compile_loss", None) or getattr(model, "compiled_loss", None)
    words = [_in_words(getattr(model, "loss", None))]
    if weights := getattr(compiled, "_user_loss_weights", None):
        words.append(f"loss_weights=[{_in_words(weights)}]")
    words.append(scales.settings_read_by(model, ("test_step", "compute_loss"), apart_from=("call",)))
    for layer in _layers(model):
        if activity := getattr(layer, "activity_regularizer", None):
            words.append(f"the activity penalty {_in_words(activity)}")
        if "add_loss" in getattr(getattr(type(layer).call, "__code__", None), "co_names", ()):
            words.append(scales.settings_read_by(layer, ("call",)))
    return ", ".join(dict.fromkeys(filter(None, words)))


def gives_probabilities(model: Any) -> bool:
    activation = getattr(model.layers[-1], "activation", None) if model.layers else None
    is_squashed = getattr(activation, "__name__", "") in ("softmax", "sigmoid")
    return is_squashed or bool(re.search("crossentropy|^bce$", _in_words(getattr(model, "loss", None)), re.IGNORECASE))


def plain_loss(model: Any, features: Any, labels: Any, batch_size: int | None) -> dict[str, float]:
    import numpy as np

    predicted = model.predict(features, batch_size=batch_size, verbose=0)
    if not isinstance(predicted, np.ndarray):  # It has several outputs.
        return {}
    loss = getattr(model, "loss", None)
    if getattr(loss, "from_logits", False) or getattr(loss, "_fn_kwargs", {}).get("from_logits"):
        from scipy.special import expit, softmax

        predicted = expit(predicted) if "Binary" in type(loss).__name__ else softmax(predicted, axis=-1)
    return scales.plain_loss(labels, predicted, gives_probabilities(model))
