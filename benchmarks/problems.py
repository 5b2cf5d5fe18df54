"""Search problems with categorical and conditional parameters, and optima away from the bounds.

Each has a least loss of 0 (Hartmann's to five digits). A loss of None is a failed trial.
"""

import math
import zlib

import numpy as np

import labtrials as lt

HARTMANN_A = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
HARTMANN_P = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(x, y):
    valley = (y - 5.1 / (4 * math.pi**2) * x * x + 5 / math.pi * x - 6) ** 2
    return valley + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10 - 0.397887


def hartmann(**xs):
    spread = (HARTMANN_A * (np.array(list(xs.values())) - HARTMANN_P) ** 2).sum(1)
    return 3.32237 - float(np.array([1, 1.2, 3, 3.2]) @ np.exp(-spread))


def network(optimizer, lr, momentum, beta, activation, units, layers, dropout):
    """The best rate depends on the optimizer, and a high one blows the loss up."""
    best_rate, penalty = {"adam": (-3, 0.1), "sgd": (-1.6, 0), "rmsprop": (-3.4, 0.25)}[optimizer]
    miss = math.log10(lr) - best_rate
    loss = penalty + 0.3 * miss**2 + (10 ** (miss - 1) - 1 if miss > 1 else 0)
    loss += 2 * (momentum - 0.8) ** 2 if momentum is not None else 0
    loss += 3 * (beta - 0.9) ** 2 if beta is not None else 0
    loss += {"relu": 0.05, "gelu": 0, "tanh": 0.2, "sigmoid": 0.6}[activation]
    return loss + 0.04 * math.log2(units / 128) ** 2 + 0.03 * (layers - 3) ** 2 + (dropout - 0.1 * layers) ** 2


def diverging_network(**params):
    """It fails a little above each optimizer's best rate."""
    return (
        None
        if params["lr"] > {"adam": 0.004, "sgd": 0.06, "rmsprop": 0.002}[params["optimizer"]]
        else network(**params)
    )


def crashing_network(**params):
    """One trial in seven fails, whatever its parameters."""
    return None if zlib.crc32(repr(params).encode()) % 7 == 0 else network(**params)


def model_family(family, c, gamma, depth, leaves, rate, k, scaler):
    scaling = 0 if family == "boosting" else {"none": 0.4, "standard": 0, "minmax": 0.1}[scaler]
    if family == "svm":
        return scaling + 1 - math.exp(-((math.log10(c) - 1) ** 2) / 6 - (math.log10(gamma) + 2) ** 2 / 2)
    if family == "boosting":
        return 0.12 + 0.01 * (depth - 6) ** 2 + 0.02 * math.log2(leaves / 32) ** 2 + 0.15 * math.log10(rate / 0.05) ** 2
    return scaling + 0.3 + 0.05 * math.log2(k / 7) ** 2


def layers(depth, lr, **each):
    """Three layers that narrow are best, and a deeper network needs a lower rate."""
    widths = [each[f"units_{at}"] for at in range(depth)]
    shape = sum(0.05 * math.log2(width / (256 >> min(at, 3))) ** 2 for at, width in enumerate(widths))
    dropouts = sum((each[f"dropout_{at}"] - 0.2) ** 2 for at in range(depth))
    return (0.6, 0.25, 0, 0.05, 0.15)[depth - 1] + shape + dropouts + 0.2 * (math.log10(lr) + 2 + depth / 3) ** 2


def near_a_cliff(batch, width, lr, decay):
    """Large batches of a wide model run out of memory, and the optimum is close to that."""
    if batch * width > 70_000:
        return None
    rate = math.log10(lr / (1e-5 * batch)) ** 2
    return 0.1 * math.log2(width / 512) ** 2 + 0.05 * math.log2(batch / 128) ** 2 + 0.4 * rate + (decay - 0.3) ** 2


def categories(a, b, c, d, e, x):
    costs = {"p": 0.5, "q": 0, "r": 0.9, "s": 0.3, "t": 0.7}
    total = sum(weight * costs[each] for weight, each in zip((1, 0.7, 0.5, 0.3, 0.1), (a, b, c, d, e), strict=True))
    return total + (x - 0.3 - costs[a] / 2) ** 2 + 0.3 * (b == "q" and c != "q")


def few_matter(**xs):
    return sum(weight * abs(xs[name] - 0.37) ** 1.5 for name, weight in (("x2", 3), ("x7", 1), ("x11", 0.4)))


NETWORK = {
    "optimizer": lt.choice(["adam", "sgd", "rmsprop"]),
    "lr": lt.loguniform(1e-5, 1),
    "momentum": lt.uniform(0, 0.99, when={"optimizer": "sgd"}),
    "beta": lt.uniform(0.5, 0.999, when={"optimizer": ["adam", "rmsprop"]}),
    "activation": lt.choice(["relu", "gelu", "tanh", "sigmoid"]),
    "units": lt.choice([16, 32, 64, 128, 256, 512]),
    "layers": lt.integer(1, 6),
    "dropout": lt.uniform(0, 0.7),
}
FAMILIES = {
    "family": lt.choice(["svm", "boosting", "neighbours"]),
    "c": lt.loguniform(1e-3, 1e4, when={"family": "svm"}),
    "gamma": lt.loguniform(1e-5, 10, when={"family": "svm"}),
    "depth": lt.integer(2, 12, when={"family": "boosting"}),
    "leaves": lt.integer(4, 256, log=True, when={"family": "boosting"}),
    "rate": lt.loguniform(1e-3, 1, when={"family": "boosting"}),
    "k": lt.integer(1, 100, log=True, when={"family": "neighbours"}),
    "scaler": lt.choice(["none", "standard", "minmax"]),
}
LAYERS = {"depth": lt.integer(1, 5), "lr": lt.loguniform(1e-5, 1e-1)}
for at in range(5):
    LAYERS[f"units_{at}"] = lt.integer(8, 1024, log=True, when={"depth": range(at + 1, 6)})
    LAYERS[f"dropout_{at}"] = lt.uniform(0, 0.7, when={"depth": range(at + 1, 6)})
CLIFF = {
    "batch": lt.integer(8, 1024, log=True),
    "width": lt.integer(32, 4096, log=True),
    "lr": lt.loguniform(1e-5, 1e-1),
    "decay": lt.uniform(0, 1),
}

# name: (function, space, deviation of the noise that the searcher sees)
PROBLEMS = {
    "branin": (branin, {"x": lt.uniform(-5, 10), "y": lt.uniform(0, 15)}, 0),
    "hartmann6": (hartmann, {f"x{index}": lt.uniform(0, 1) for index in range(6)}, 0),
    "network": (network, NETWORK, 0),
    "noisy network": (network, NETWORK, 0.1),
    "diverging network": (diverging_network, NETWORK, 0),
    "crashing network": (crashing_network, NETWORK, 0),
    "model family": (model_family, FAMILIES, 0),
    "layers": (layers, LAYERS, 0),
    "near a cliff": (near_a_cliff, CLIFF, 0),
    "categories": (categories, {name: lt.choice(list("pqrst")) for name in "abcde"} | {"x": lt.uniform(0, 1)}, 0),
    "3 of 15 matter": (few_matter, {f"x{index}": lt.uniform(0, 1) for index in range(15)}, 0),
}
CONDITIONAL = [name for name, (_, space, _) in PROBLEMS.items() if any(each.when for each in space.values())]
