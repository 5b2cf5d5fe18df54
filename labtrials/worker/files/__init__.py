"""Keeping a run's files apart from those of the runs beside it. The architecture page says why it is done so."""
