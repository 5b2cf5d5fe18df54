"""The versions of the libraries that a result can depend on, found without importing them."""

import functools
import importlib.metadata
import platform
import sys

from labtrials.integrations import registry


@functools.cache
def _installed(*distributions: str) -> str | None:
    for distribution in distributions:
        try:
            return importlib.metadata.version(distribution)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def library_versions() -> dict[str, str]:
    known: dict[str, tuple[str, ...]] = {name: (name,) for name in ("labtrials", "cloudpickle", "hyperopt")}
    known |= {each.name: each.distributions for each in registry.ALL if each.distributions}
    found = {name: _installed(*known[name]) or getattr(sys.modules.get(name), "__version__", None) for name in known}
    return {"python": platform.python_version()} | {name: str(version) for name, version in found.items() if version}
