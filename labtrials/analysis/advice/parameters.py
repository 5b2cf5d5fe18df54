"""Parameters that do nothing, or whose range ends too soon."""

from collections.abc import Iterator

from labtrials.results.snapshot import Snapshot

_FEWEST_TRIALS, _MOST_AXES = 10, 30


def unread(state: Snapshot) -> Iterator[str]:
    for name in state.revision.unread:
        if name in state.space.axes and state.space.axes[name].dimension.size != 1:
            yield (
                f"The code never reads {name}, so its values changed nothing in {state.done} trials. "
                "Pass it on to where it is meant, or drop it."
            )


def effects_on_the_score(state: Snapshot) -> Iterator[str]:
    # A parameter that the score does not feel may matter to another objective, or to a limit.
    if len(state.revision.objectives) > 1 or state.revision.require:
        return
    varying = sum(axis.dimension.size != 1 for axis in state.searched.axes.values())
    if state.best and len(state.scored) >= _FEWEST_TRIALS and 0 < varying <= _MOST_AXES:
        from labtrials.analysis.advice.effects import effects  # It imports NumPy, which a short sweep can do without.

        yield from effects(state, state.best)
