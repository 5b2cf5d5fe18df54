import os
import time

import psutil


def wait_until(condition, timeout=30, what=None):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_when_written(path):
    return wait_until(lambda: path.exists() and path.read_text(), what=path.name)


def is_there(mark):
    """For a mark that stands for luck. A sweep would take one that `os.path.exists` looks for as an input."""
    return os.access(mark, os.F_OK)
