"""The search with several objectives or with limits, beside Optuna's TPE, NSGA-II and GP. Lower is better.

python benchmarks/objectives_and_limits.py lcbench FOLDER    # FOLDER has lcbench.py, tradeoffs.py and their model
python benchmarks/objectives_and_limits.py problems
"""

import functools
import math
import random
import statistics
import time
import warnings

import numpy as np
import optuna
import problems
import search_quality
import simulated
from optuna._hypervolume import compute_hypervolume

import labtrials as lt
from labtrials.core.space import Space
from labtrials.search.history import random_point
from labtrials.search.optuna_search import _distribution
from labtrials.sources.nested import read_arguments

TRIALS = 50
SAMPLERS = {"Optuna TPE": "TPESampler", "Optuna NSGA-II": "NSGAIISampler", "Optuna GP": "GPSampler"}


def cube(count):
    return {f"x{at}": lt.uniform(0, 1) for at in range(count)}


def zdt(shape, **xs):
    first, *rest = xs.values()
    g = 1 + 9 * statistics.fmean(rest)
    return first, g * shape(first / g, first)


def dtlz2(count, **xs):
    angles, rest = [x * math.pi / 2 for x in list(xs.values())[: count - 1]], list(xs.values())[count - 1 :]
    radius = 1 + sum((x - 0.37) ** 2 for x in rest)  # Not at 0.5, where our search begins.
    sines = [*map(math.sin, angles), 1]
    return tuple(radius * math.prod(map(math.cos, angles[:at])) * sines[at] for at in range(count))


def network_and_cost(**params):
    slower = {"relu": 1, "gelu": 1.6, "tanh": 1.2, "sigmoid": 1.2}[params["activation"]]
    return problems.network(**params), math.log10(params["units"] ** 1.5 * params["layers"] * slower)


def family_and_cost(**params):
    cost = {
        "svm": lambda: 2.5 + 0.2 * math.log10(params["c"]),
        "boosting": lambda: 0.5 * math.log10(params["leaves"] * params["depth"] / params["rate"]),
        "neighbours": lambda: 0.5 + 0.2 * math.log10(params["k"]),
    }[params["family"]]()
    return problems.model_family(**params), cost


def gramacy(x0, x1):
    return x0 + x1, 1.5 - x0 - 2 * x1 - 0.5 * math.sin(2 * math.pi * (x0**2 - 2 * x1)), x0**2 + x1**2 - 1.5


# name: (function, space, reference point, the values of some parameters all along the front)
FRONTS = {
    "ZDT1": (
        functools.partial(zdt, lambda r, _: 1 - math.sqrt(r)),
        cube(6),
        (1.1, 3),
        dict.fromkeys([*cube(6)][1:], 0),
    ),
    "ZDT3": (
        functools.partial(zdt, lambda r, f: 1 - math.sqrt(r) - r * math.sin(10 * math.pi * f)),
        cube(6),
        (1.1, 3),
        dict.fromkeys([*cube(6)][1:], 0),
    ),
    "DTLZ2, three objectives": (functools.partial(dtlz2, 3), cube(6), (1.1,) * 3, dict.fromkeys([*cube(6)][2:], 0.37)),
    "DTLZ2, four objectives": (functools.partial(dtlz2, 4), cube(6), (1.1,) * 4, dict.fromkeys([*cube(6)][3:], 0.37)),
    "network against cost": (network_and_cost, problems.NETWORK, (1.2, 4.5), {"optimizer": "sgd", "lr": 10**-1.6}),
    "families against cost": (family_and_cost, problems.FAMILIES, (1, 3.5), {"scaler": "standard"}),
}
# name: (function, space, the most that each value after the first may be, the least loss within that)
LIMITED = {
    "network within a cost": (network_and_cost, problems.NETWORK, (2.6,), None),
    "Hartmann 6 within a ball": (
        lambda **xs: (problems.hartmann(**xs), math.hypot(*xs.values())),
        cube(6),
        (1,),
        0,
    ),
    "Gramacy, two limits": (gramacy, cube(2), (0, 0), 0.5998),
}


def searched(name, function, space, seed, limits=()):
    """What each trial gave, and the seconds between the last ones."""
    results, times = [], []

    def noted(**params):
        times.append(time.process_time() if name in SAMPLERS else time.perf_counter())
        results.append(function(**params))
        return results[-1]

    space_of = Space(read_arguments(space).parameters)
    count = len(function(**space_of.real(random_point(space_of, random.Random(0))))) - len(limits)
    if name in SAMPLERS:
        by_optuna(getattr(optuna.samplers, SAMPLERS[name]), noted, space_of, seed, count, limits)
    else:
        simulated.sweep(
            lambda **params: {f"f{at}": value for at, value in enumerate(noted(**params))},
            space,
            n=TRIALS,
            seed=seed,
            search="random" if name == "random" else "auto",
            minimize=[f"f{at}" for at in range(count)],
            require=[f"f{count + at} <= {most}" for at, most in enumerate(limits)],
        )
    return results, {"ms an ask": 1000 * statistics.median(np.diff(times[-6:]))}


def by_optuna(sampler, function, space, seed, count, limits):
    """NSGA-II's default population of 50 would make it a random search here."""
    distributions = {name: _distribution(axis.dimension) for name, axis in space.axes.items()}

    def objective(trial):
        values = function(**space.real(space.build(lambda name, _: trial._suggest(name, distributions[name]))))
        trial.set_user_attr("over", [value - most for value, most in zip(values[count:], limits, strict=True)])
        return values[:count]

    options = {"constraints_func": lambda trial: trial.user_attrs["over"]} if limits else {}
    options |= {"population_size": 10} if sampler is optuna.samplers.NSGAIISampler else {}
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(directions=["minimize"] * count, sampler=sampler(seed=seed, **options))
        study.optimize(objective, TRIALS)


def volume(results, reference):
    inside = np.array([each for each in results if all(np.less(each, reference))])
    return compute_hypervolume(inside, np.array(reference, float)) if len(inside) else 0.0


def sample(function, space, count, fixed=None):
    space, rng = Space(read_arguments(space).parameters), random.Random(0)
    return [function(**space.real(random_point(space, rng, fixed))) for _ in range(count)]


@functools.cache
def best_volume(problem):
    function, space, reference, fixed = FRONTS[problem]
    return volume(sample(function, space, 100_000 if len(reference) == 2 else 600, fixed), reference)


@functools.cache
def least_within(problem):
    function, space, limits, least = LIMITED[problem]
    fixed = FRONTS["network against cost"][3]
    return min(a for a, b in sample(function, space, 100_000, fixed) if b <= limits[0]) if least is None else least


def on_problem(name, problem, seed):
    if problem in FRONTS:
        function, space, reference, _ = FRONTS[problem]
        results, speed = searched(name, function, space, seed)
        return {"hypervolume gap": 1 - volume(results, reference) / best_volume(problem)} | speed
    function, space, limits, _ = LIMITED[problem]
    results, speed = searched(name, function, space, seed, limits)
    within = [loss for loss, *others in results if all(np.less_equal(others, limits))]
    return {"regret": min(within, default=max(results)[0]) - least_within(problem)} | speed


def on_lcbench(name, case, seed):
    """Optuna gets the logarithm of the time, which suits it better. We get the seconds, as a user would give them."""
    import tradeoffs

    (measure, task), space, seen = case, search_quality.lcbench_space()[1], []
    scale = math.log if name in SAMPLERS else float

    def function(**params):
        seen.append(tradeoffs.error_and_seconds(task, params))
        return seen[-1][0], scale(seen[-1][1])

    limits = (scale(tradeoffs.limit(task)),) if measure == "limited_regret" else ()
    speed = searched(name, function, space, seed, limits)[1]
    return {measure: getattr(tradeoffs, measure)(task, seen[-TRIALS:])} | speed


def lcbench_groups():
    tasks = search_quality.lcbench_space()[0].TASKS
    return {measure: [(measure, task) for task in tasks] for measure in ("limited_regret", "hypervolume_gap")}


if __name__ == "__main__":
    names = ["labtrials", "random", *SAMPLERS]
    search_quality.main(
        __doc__,
        lcbench=(on_lcbench, names, lcbench_groups),
        problems=(on_problem, names, lambda: {name: [name] for name in (*FRONTS, *LIMITED)}),
    )
