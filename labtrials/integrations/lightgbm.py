"""LightGBM."""

from labtrials.integrations.base import Integration


class LightGbm(Integration):
    name = "lightgbm"
    distributions = ("lightgbm",)
    preload = True
