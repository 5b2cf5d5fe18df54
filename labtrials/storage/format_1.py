"""Reading format 1, in which a trial was one process, and its attempts were a list of figures."""

from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.curves import Detail, StoredDetail
from labtrials.core.measurements import Measurement
from labtrials.core.revisions import Objective, Revision
from labtrials.core.trials import Leak, Run, TrialRecord
from labtrials.storage.codec import decode_axes

_SAME_IN_REVISION = ("name", "number", "seed", "single", "code", "fingerprint", "found_metric", "space", "limits", "n")
_SAME_IN_RUN = ("params", "seed", "status", "started", "duration", "pid", "peak_memory", "peak_gpu_memory", "value")
_SAME_IN_TRIAL = ("number", "point", "status", "metric", "error", "cause", "code", "lost")


def revision(fields: Mapping[str, Any]) -> Revision:
    return Revision(
        **{name: fields[name] for name in (*_SAME_IN_REVISION, "versions", "created")},
        objectives=(Objective(fields["metric"], fields["maximize"]),),
        fingerprint_format=1,
        axes=decode_axes(fields["axes"]),
        opened=fields["number"],
    )


def trial(
    fields: Mapping[str, Any], content: Detail | StoredDetail, artifacts: Sequence[str], holders: int
) -> TrialRecord:
    """`keep` and `keep_best` were not noted. They are taken from its artifacts, and how many trials have any."""
    attempts, scored = fields["attempts"], fields["score"] is not None
    ran_to_its_end = bool(attempts) and attempts[-1]["status"] == fields["status"]
    earlier = [
        Run(seed=fields["seed"], started=fields["started"], **attempt)
        for attempt in (attempts[:-1] if ran_to_its_end else attempts)
    ]
    last = Run(
        **{name: fields[name] for name in (*_SAME_IN_RUN, "error", "cause", "limits")},
        logged={fields["metric"]: fields["score"]} if scored else {},
        measurements={fields["metric"]: Measurement(fields["score"])} if scored else {},
        candidates=(fields["metric"],) if scored else (),
        warnings=tuple(fields["warnings"]),
        leftovers=tuple(fields["leftovers"]),
        leak=fields["leak"] and Leak(**fields["leak"]),
        keep=tuple(artifacts),
        keep_best=holders,
        content=content,
    )
    same = {name: fields[name] for name in _SAME_IN_TRIAL}
    return TrialRecord(**same, runs=(*earlier, last), scores=(fields["score"],) if scored else ())
