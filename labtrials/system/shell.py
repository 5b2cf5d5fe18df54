"""The notebook that this process is, or was forked from."""

import sys
from typing import Any


def current_shell() -> Any:
    module = sys.modules.get("IPython")
    return module.get_ipython() if module else None


def main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])
