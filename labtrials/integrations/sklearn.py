"""scikit-learn."""

from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import Integration


class ScikitLearn(Integration):
    name = "sklearn"
    distributions = ("scikit-learn",)
    preload = True

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        return module.get_config()

    def write_settings(self, module: Any, settings: Any) -> None:
        module.set_config(**settings)
