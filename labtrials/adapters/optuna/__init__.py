"""Optuna, for `lt.optimize`."""
