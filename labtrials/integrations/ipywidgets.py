"""ipywidgets."""

from typing import Any

from labtrials.integrations.base import Integration, is_instance


class IPyWidgets(Integration):
    name = "ipywidgets"

    def content(self, value: Any) -> tuple[Any, ...] | None:
        if not is_instance(value, "ipywidgets", "Widget"):
            return None
        return getattr(value, "value", None), *getattr(value, "children", ())
