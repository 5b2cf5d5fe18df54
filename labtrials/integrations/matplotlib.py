"""matplotlib."""

import sys
from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import Integration


class Matplotlib(Integration):
    name = "matplotlib"
    preload = True
    cluster_variables = ("MPLBACKEND",)

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        current, default = dict.items(module.rcParams), module.rcParamsDefault
        return {name: value for name, value in current if name != "backend" and value != default[name]}

    def write_settings(self, module: Any, settings: Any) -> None:
        module.rcParams.update(settings)

    def reset(self, module: Any) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")

    def show_figures(self) -> None:
        if inline := sys.modules.get("matplotlib_inline.backend_inline"):
            inline.flush_figures()
