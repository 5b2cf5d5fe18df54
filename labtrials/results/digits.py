"""How many digits a sweep's scores need."""

from labtrials.results.snapshot import Snapshot

_USUAL, _MOST, _SAMPLE = 4, 10, 30


def digits_for(state: Snapshot) -> int:
    """Enough to tell the best score from the latest others, and most of those from each other."""
    if state.best is None:
        return _USUAL
    best = state.best.scores[0]
    others = {trial.scores[0] for trial in state.trials[-_SAMPLE:] if state.is_scored(trial)} - {best}
    others = {score for score in others if f"{score:.{_MOST}g}" != f"{best:.{_MOST}g}"}
    whole_digits = len(f"{abs(best):.0f}")
    for digits in range(max(_USUAL, whole_digits if whole_digits < _MOST else 0), _MOST):
        written, own = {f"{score:.{digits}g}" for score in others}, f"{best:.{digits}g}"
        looks_perfect = own == "1" and f"{best:.{_MOST}g}" != "1"
        if own not in written and 2 * len(written) >= len(others) and not looks_perfect:
            return digits
    return _MOST
