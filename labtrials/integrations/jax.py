"""JAX."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar

from labtrials.integrations.base import Integration
from labtrials.integrations.numpy import array_content
from labtrials.system import processes

# Not those that choose devices, which belong to each machine.
_SETTINGS = (
    *("jax_enable_x64", "jax_default_matmul_precision", "jax_default_prng_impl", "jax_threefry_partitionable"),
    *("jax_debug_nans", "jax_debug_infs", "jax_disable_jit", "jax_numpy_rank_promotion", "jax_numpy_dtype_promotion"),
    "jax_compilation_cache_dir",
)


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
        values = {name: getattr(each, "value", each) for name, each in module.config.values.items()}  # Of an enum.
        return {name: values[name] for name in _SETTINGS if name in values}

    def write_settings(self, module: Any, settings: Any) -> None:
        for name, value in settings.items():
            if module.config.values.get(name, value) != value:
                module.config.update(name, value)

    def content(self, value: Any) -> tuple[Any, ...] | None:
        jax = sys.modules["jax"]
        if not isinstance(value, jax.Array):
            return (value.__wrapped__,) if callable(value) and hasattr(value, "__wrapped__") else None
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return str(value.dtype), *array_content((jax.random.key_data(value) if is_key else value).__array__())
