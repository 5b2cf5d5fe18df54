"""What the benchmarks share."""

import argparse
import contextlib
import io
import os
import pickle
import signal
import statistics
import sys
import tempfile
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))  # For its kernels, clusters and browser.


def interleaved(cases, repeats):
    """The median of each case, taking turns so that the machine's moods hit all alike."""
    rounds = [{name: case() for name, case in cases.items()} for _ in range(repeats)]
    return {name: statistics.median(each[name] for each in rounds) for name in cases}


def report(title, figures, unit, against=None):
    print(title)
    for name, figure in figures.items():
        ratio = f"   {figure / figures[against]:.2f} x" if against else ""
        print(f"  {name:52} {figure:10.4g} {unit}{ratio}", flush=True)


@contextlib.contextmanager
def quietly():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


class _TimeIsUp(BaseException):
    pass


@contextlib.contextmanager
def cut_short(seconds):
    """Leaves the block after so many seconds. With None, it runs to its end."""

    def stop(*_):
        raise _TimeIsUp

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    with contextlib.suppress(_TimeIsUp):
        yield
    signal.setitimer(signal.ITIMER_REAL, 0)


def in_a_fork(function):
    """So that nothing that one case starts or leaks reaches the next."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with quietly():
                os.write(writing, pickle.dumps(function()))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    result = pickle.loads(os.read(reading, 65536))
    os.close(reading)
    return result


def main(description, *benchmarks):
    known = {each.__name__: each for each in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; default: all")
    names = parser.parse_args().names or list(known)
    if unknown := set(names) - set(known):
        parser.error(f"unknown: {', '.join(unknown)}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            known[name]()
