"""How busy a Dask cluster of 32 slots is kept, beside plain Dask tasks."""

import time

import harness
from support.cluster import Cluster

import labtrials as lt

SLOTS, ROUNDS = 32, 20


def slots():
    with Cluster(".", workers=4, threads=SLOTS // 4) as cluster:
        client = cluster.client

        def ours(seconds, search):
            with harness.quietly():
                options = {"n": SLOTS * ROUNDS, "client": client, "search": search, "name": f"{search}{seconds}"}
                sweep = lt.sweep(lambda x: time.sleep(seconds) or x, {"x": lt.uniform(0, 1)}, **options)
            assert [trial.status for trial in sweep.trials] == ["ok"] * SLOTS * ROUNDS

        def plain(seconds):
            client.gather(client.map(time.sleep, [seconds] * SLOTS * ROUNDS, pure=False))

        def busy(work, seconds, *arguments):
            began = time.perf_counter()
            work(seconds, *arguments)
            return 100 * seconds * ROUNDS / (time.perf_counter() - began)

        for seconds in (5, 1):
            figures = {"plain Dask tasks": busy(plain, seconds)}
            figures |= {f"labtrials, search={search!r}": busy(ours, seconds, search) for search in ("random", "auto")}
            harness.report(
                f"{SLOTS * ROUNDS} trials of {seconds} s, start-up included", figures, "% busy", "plain Dask tasks"
            )


if __name__ == "__main__":
    harness.main(__doc__, slots)
