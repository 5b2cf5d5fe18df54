"""What there is to show things on."""

import os
import sys
import threading
from collections.abc import Callable

from labtrials.core.messages import Display
from labtrials.system import interrupts
from labtrials.system.shell import current_shell
from labtrials.worker import reporting


def has_rich_output() -> bool:
    """Whether this is a kernel. Under papermill, whose log is read while it runs, a bar of text serves better."""
    shell = current_shell()
    if getattr(shell, "kernel", None) is None or reporting.reporter is not None:
        return False
    return "PAPERMILL_OUTPUT_PATH" not in shell.user_ns


def has_widgets() -> bool:
    """nbconvert and papermill have no page, and say that nobody can type. So does Voilà, which has one."""
    if not has_rich_output():
        return False
    request = (getattr(current_shell(), "parent_header", None) or {}).get("content", {})
    return bool(request.get("allow_stdin", True)) or "VOILA_REQUEST_URL" in os.environ


def replay(display: Display) -> None:
    """Shows what a trial displayed as if this cell had."""
    shell = current_shell()
    if shell is None:
        print((display.data or {}).get("text/plain", ""), file=sys.stdout)
    elif display.data is None:
        shell.display_pub.clear_output(wait=True)
    else:
        transient = {"display_id": display.display_id} if display.display_id else None
        shell.display_pub.publish(display.data, display.metadata, transient=transient, update=display.update)


def close_ended_threads_sockets() -> None:
    """ipykernel opens a socket for each thread that sends a message, and closes it only some seconds later."""
    publisher = getattr(getattr(current_shell(), "kernel", None), "iopub_thread", None)
    if publisher is not None and hasattr(publisher, "_event_pipe_gc_lock"):
        with interrupts.deferred(), publisher._event_pipe_gc_lock:
            for thread in [each for each in publisher._event_pipes if not each.is_alive()]:
                publisher._event_pipes.pop(thread).close()


def on_main_thread(action: Callable[[], object]) -> None:
    """JupyterLab delivers clicks on a thread of their own, and a fork from there can hang."""
    loop = getattr(getattr(current_shell(), "kernel", None), "io_loop", None)
    if loop is None or threading.current_thread() is threading.main_thread():
        action()
    else:
        loop.add_callback(action)


def after_the_next_cell(action: Callable[[], object]) -> None:
    """Once. A cell may well have mended what a refusal was about."""
    if (shell := current_shell()) is None:
        return

    def once(*_: object) -> None:
        action()
        # Not by unregister, which would make IPython skip the next callback.
        shell.events.callbacks["post_run_cell"] = [e for e in shell.events.callbacks["post_run_cell"] if e is not once]

    shell.events.register("post_run_cell", once)
