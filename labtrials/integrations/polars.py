"""polars."""

from labtrials.integrations.base import Integration
from labtrials.system import processes


class Polars(Integration):
    name = "polars"
    has_runtime = True
    thread_variables = ("POLARS_MAX_THREADS",)

    def fork_hazard(self) -> str | None:
        return "polars" if processes.has_thread(rb"polars-\d") else None
