import resource
import sys

import pytest

import labtrials as lt


@pytest.mark.skipif(sys.platform != "linux", reason="counts a thread's page faults")
def test_a_call_maps_no_memory_whatever_its_depth():
    def faults_of_calls_at(depth):
        if depth:
            return faults_of_calls_at(depth - 1)
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(1000):
            (lambda a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0: a)()
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert lt.run(lambda: max(map(faults_of_calls_at, range(400)))).score < 200
