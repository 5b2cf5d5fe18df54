"""The versions of the libraries that a result can depend on, found without importing them."""

import functools
import importlib.metadata
import platform
import sys

_LIBRARIES = (
    *("labtrials", "cloudpickle", "numpy", "scipy", "pandas", "hyperopt", "sklearn"),
    *("keras", "tensorflow", "torch", "jax", "xgboost", "lightgbm"),
)


@functools.cache
def _installed(name: str) -> str | None:
    for distribution in ("scikit-learn" if name == "sklearn" else name, f"{name}-cpu"):
        try:
            return importlib.metadata.version(distribution)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def library_versions() -> dict[str, str]:
    found = {name: _installed(name) or getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {"python": platform.python_version()} | {name: str(version) for name, version in found.items() if version}
