"""JAX."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar

from labtrials.integrations.base import Integration
from labtrials.integrations.numpy import array_content
from labtrials.system import processes


class Jax(Integration):
    name = "jax"
    other_packages = ("jaxlib",)
    distributions = ("jax",)
    preload = has_runtime = True
    thread_variables = ("NPROC",)
    import_time_prefixes = ("JAX_", "XLA_")
    cluster_variables = ("JAX_ENABLE_X64",)
    # Left alone, it takes most of the device at once, and the memory curve says nothing.
    worker_environment: ClassVar = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    memory_phrases = ("RESOURCE_EXHAUSTED: Out of memory",)

    def fork_hazard(self) -> str | None:
        has_backend = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
        return "JAX" if has_backend or processes.has_thread(rb"tf_XLAEigen") else None

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        return module.config.jax_enable_x64

    def write_settings(self, module: Any, settings: Any) -> None:
        module.config.update("jax_enable_x64", settings)

    def content(self, value: Any) -> tuple[Any, ...] | None:
        jax = sys.modules["jax"]
        if not isinstance(value, jax.Array):
            return (value.__wrapped__,) if callable(value) and hasattr(value, "__wrapped__") else None
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return str(value.dtype), *array_content((jax.random.key_data(value) if is_key else value).__array__())
