"""XGBoost."""

from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import Integration, is_instance

_FLOAT_INFO = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")


class XGBoost(Integration):
    name = "xgboost"
    distributions = ("xgboost", "xgboost-cpu")
    preload = True

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        return {"verbosity": module.get_config()["verbosity"]}

    def write_settings(self, module: Any, settings: Any) -> None:
        module.set_config(**settings)

    def content(self, value: Any) -> tuple[Any, ...] | None:
        if not is_instance(value, "xgboost", "DMatrix"):
            return None
        info = [*map(value.get_float_info, _FLOAT_INFO), value.get_uint_info("group_ptr")]
        return value.get_data(), value.feature_names, value.feature_types, *info
