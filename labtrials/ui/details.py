"""What the dashboard asks for only when it is to be shown: all about one trial, and importance."""

import functools
from typing import Any

from labtrials.core.curves import Detail
from labtrials.core.errors import LabtrialsError
from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_params, format_value
from labtrials.engine.study import Study
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.ui.reproduce import code_for
from labtrials.ui.rows import cell

_LONGEST_VALUE = 2000
_IMAGES = ("image/png", "image/jpeg", "image/svg+xml")
_GALLERY_BYTES, _GALLERY_TRIALS = 5_000_000, 200


class Details:
    def __init__(self, study: Study) -> None:
        self._study, self._state = study, study.state

    @functools.cached_property
    def _ranks(self) -> dict[int, int]:
        return {trial.number: rank for rank, trial in enumerate(self._state.ranked(), 1)}

    def of(self, record: TrialRecord) -> dict[str, Any]:
        state = self._state
        attempts = [f"{each.status} with {format_params(each.params)}" for each in record.attempts]
        scores = objectives.repeat_scores(record, state.revision)
        repeats = [f"{run.repeat}: {format_value(scores.get(run.repeat, run.status))}" for run in record.current]
        rank = self._ranks.get(record.number)
        return {
            "type": "detail",
            "trial": record.number,
            "rank": f"rank {rank} of {len(self._ranks)}" if rank else "",
            "params": [[name, cell(each, _LONGEST_VALUE)] for name, each in shown_params(state, record).items()],
            "results": [[name, cell(each)] for name, each in objectives.results(record, state.revision).items()],
            "seed": record.runs[0].seed,
            "repeats": "\n".join(repeats) if len(repeats) > 1 else "",
            "error": record.error or "",
            "leak": str(record.run.leak or ""),
            "leftovers": "\n".join(record.run.leftovers),
            "attempts": "\n".join(attempts) if len(attempts) > 1 else "",
            "output": record.run.detail.output,
            "displays": [each["data"] for each in record.run.detail.displays],
            "code": code_for(self._study, record),
            "source": record.code if state.revision.single else None,
        }


def importance_message(state: Snapshot) -> dict[str, Any]:
    from labtrials.analysis.importance import importance

    try:
        shares = {name: [*importance(state, name).items()] for name in state.revision.metrics}
    except LabtrialsError as error:
        return {"type": "importance", "text": str(error)}
    return {"type": "importance", "shares": shares}


def last_figure(detail: Detail) -> dict[str, Any] | None:
    shown = (display["data"] for display in reversed(detail.displays))
    return next(({kind: data[kind]} for data in shown for kind in _IMAGES if kind in data), None)


def gallery_message(state: Snapshot) -> dict[str, Any]:
    """The last figure of each trial, the best first, for as many as a message can hold."""
    figures, room = list[Any](), _GALLERY_BYTES
    for trial in [*dict.fromkeys([*state.ranked(), *reversed(state.trials)])][:_GALLERY_TRIALS]:
        if figure := last_figure(trial.run.detail):
            if (room := room - len(str(figure))) < 0 and figures:
                return {"type": "gallery", "figures": figures, "cut": True}
            figures.append([trial.number, figure])
    return {"type": "gallery", "figures": figures, "cut": len(state.trials) > _GALLERY_TRIALS}
