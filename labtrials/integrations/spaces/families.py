"""The families of models that have a ready-made space, under their libraries' own parameter names.

The ranges are informed by the libraries' manuals, and by the published spaces of FLAML (Wang and others, 2021) and of
Grinsztajn and others (2022). Those of SVMs, linear models, neighbours and the MLP suit standardised features.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from labtrials.core.dimensions import Dimension, choice, integer, loguniform, uniform


class Tunable(NamedTuple):
    dimension: Dimension
    default: Any
    """What the library uses if it is given no value."""
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    classes: tuple[str, ...]
    parameters: Mapping[str, Tunable] = field(repr=False)

    def parameter_called(self, name: str) -> str | None:
        """The family's own name for a parameter, of which `name` may be an alias."""
        return next((own for own, tunable in self.parameters.items() if name in (own, *tunable.aliases)), None)


def _count(low: int, high: int) -> Any:
    return integer(low, high, log=True)


_ROUNDS = ("n_estimators", "num_boost_round", "num_iterations", "num_trees")

FAMILIES = (
    Family(
        "lightgbm",
        "LightGBM",
        ("LGBMClassifier", "LGBMRegressor", "LGBMRanker", "LGBMModel"),
        {
            "n_estimators": Tunable(_count(20, 2000), 100, _ROUNDS),
            "learning_rate": Tunable(loguniform(0.01, 0.3), 0.1, ("eta",)),
            "num_leaves": Tunable(_count(4, 256), 31, ("max_leaves",)),
            "min_child_samples": Tunable(_count(2, 100), 20, ("min_data_in_leaf", "min_data")),
            "subsample": Tunable(uniform(0.5, 1), 1.0, ("bagging_fraction",)),
            "subsample_freq": Tunable(choice([1]), 0, ("bagging_freq",)),  # At 0, subsample does nothing.
            "colsample_bytree": Tunable(uniform(0.3, 1), 1.0, ("feature_fraction",)),
            "reg_alpha": Tunable(loguniform(1e-4, 10), 0.0, ("lambda_l1",)),
            "reg_lambda": Tunable(loguniform(1e-4, 10), 0.0, ("lambda_l2",)),
        },
    ),
    Family(
        "xgboost",
        "XGBoost",
        ("XGBClassifier", "XGBRegressor", "XGBRanker", "XGBModel"),
        {
            "n_estimators": Tunable(_count(20, 2000), 100, _ROUNDS),
            "learning_rate": Tunable(loguniform(0.01, 0.3), 0.3, ("eta",)),
            "max_depth": Tunable(integer(2, 12), 6),
            "min_child_weight": Tunable(loguniform(0.1, 30), 1.0),
            "subsample": Tunable(uniform(0.5, 1), 1.0),
            "colsample_bytree": Tunable(uniform(0.3, 1), 1.0),
            "reg_alpha": Tunable(loguniform(1e-4, 10), 0.0, ("alpha",)),
            "reg_lambda": Tunable(loguniform(1e-2, 30), 1.0, ("lambda",)),
        },
    ),
    Family(
        "catboost",
        "CatBoost",
        ("CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker", "CatBoost"),
        {
            "iterations": Tunable(_count(50, 2000), 1000, _ROUNDS),
            # CatBoost works out a rate from the data, but only if it is given neither of these two.
            "learning_rate": Tunable(loguniform(0.02, 0.3), None, ("eta",)),
            "l2_leaf_reg": Tunable(loguniform(0.5, 30), None, ("reg_lambda",)),
            "depth": Tunable(integer(3, 9), 6, ("max_depth",)),
            "random_strength": Tunable(loguniform(0.1, 10), 1.0),
        },
    ),
    Family(
        "forest",
        "forests",
        ("RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"),
        {
            "n_estimators": Tunable(_count(50, 500), 100),
            "max_features": Tunable(uniform(0.1, 1), ...),
            "min_samples_leaf": Tunable(_count(1, 30), 1),
        },
    ),
    Family(
        "hist_gradient_boosting",
        "histogram boosting",
        ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"),
        {
            "max_iter": Tunable(_count(20, 1000), 100),
            "learning_rate": Tunable(loguniform(0.02, 0.3), 0.1),
            "max_leaf_nodes": Tunable(_count(4, 128), 31),
            "min_samples_leaf": Tunable(_count(2, 100), 20),
            "l2_regularization": Tunable(loguniform(1e-3, 10), 0.0),
            "max_features": Tunable(uniform(0.2, 1), 1.0),
        },
    ),
    Family(
        "svm",
        "SVMs",
        ("SVC", "SVR"),
        {"C": Tunable(loguniform(0.03, 1000), 1.0), "gamma": Tunable(loguniform(1e-4, 3), "scale")},
    ),
    Family(
        "logistic_regression",
        "linear models",
        ("LogisticRegression", "LinearSVC", "LinearSVR"),
        {"C": Tunable(loguniform(1e-3, 1000), 1.0)},
    ),
    Family("ridge", "ridge regression", ("Ridge", "RidgeClassifier"), {"alpha": Tunable(loguniform(1e-3, 1e4), 1.0)}),
    Family("lasso", "the lasso", ("Lasso",), {"alpha": Tunable(loguniform(1e-5, 100), 1.0)}),
    Family(
        "elastic_net",
        "elastic nets",
        ("ElasticNet",),
        {"alpha": Tunable(loguniform(1e-5, 100), 1.0), "l1_ratio": Tunable(uniform(0.05, 1), 0.5)},
    ),
    Family(
        "neighbors",
        "nearest neighbours",
        ("KNeighborsClassifier", "KNeighborsRegressor"),
        {
            "n_neighbors": Tunable(_count(1, 50), 5),
            "weights": Tunable(choice(["uniform", "distance"]), "uniform"),
            "p": Tunable(choice([1, 2]), 2),
        },
    ),
    Family(
        "mlp",
        "MLPs",
        ("MLPClassifier", "MLPRegressor"),
        {
            "hidden_layer_sizes": Tunable(choice([(32,), (100,), (64, 64), (256,), (128, 128), (256, 128)]), (100,)),
            "alpha": Tunable(loguniform(1e-5, 3), 1e-4),
            "learning_rate_init": Tunable(loguniform(3e-4, 3e-2), 1e-3),
            "max_iter": Tunable(_count(20, 400), 200),
        },
    ),
)
