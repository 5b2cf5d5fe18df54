"""hyperopt, for `lt.fmin`."""
