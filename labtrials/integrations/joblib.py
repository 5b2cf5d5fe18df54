"""joblib, and loky, its pool of processes."""

import sys

from labtrials.integrations.base import Integration
from labtrials.integrations.stdlib import forget_resource_tracker
from labtrials.system.forking import hold


class Joblib(Integration):
    name = "joblib"
    thread_variables = ("LOKY_MAX_CPU_COUNT",)
    segment_prefixes = ("sem.loky-", "joblib_memmapping_folder_")

    def after_fork(self) -> None:
        for loky in ("joblib.externals.loky", "loky"):
            if pool := sys.modules.get(f"{loky}.reusable_executor"):
                hold(dict(vars(pool)))
                vars(pool).update(_executor=None, _executor_kwargs=None)
            forget_resource_tracker(f"{loky}.backend")
