"""The benchmarks reach into the package, so a change there can break them unseen."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
PRUNED_SWEEP = """
import simulated, labtrials as lt

def train(x):
    for epoch in range(20):
        simulated.spend(1)
        lt.log(loss=x + 1 / (1 + epoch))

sweep = simulated.sweep(train, {"x": lt.uniform(0, 9)}, budget=200, prune=True, minimize="loss", seed=0)
assert {"ok", "pruned"} <= set(sweep.df.status) <= {"ok", "pruned", "cancelled"}, sweep.df
assert 100 < simulated.Spent.clock <= 201, simulated.Spent.clock
"""


def run(code):
    ended = subprocess.run([sys.executable, "-c", code], cwd=BENCHMARKS, capture_output=True, text=True, timeout=100)
    assert ended.returncode == 0, ended.stderr


def test_a_simulated_sweep_prunes_and_keeps_its_budget():
    run(PRUNED_SWEEP)


def test_each_benchmark_can_be_imported():
    run(f"import {', '.join(sorted(path.stem for path in BENCHMARKS.glob('*.py')))}")
