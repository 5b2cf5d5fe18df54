"""Making a worker feel like a notebook: displays and plots go to the supervisor, not to a dead socket."""

import base64
import builtins
import getpass
import json
from collections.abc import Callable
from typing import Any, NoReturn

from labtrials.core.messages import Display
from labtrials.integrations import registry
from labtrials.system.shell import current_shell

DISPLAY_LIMIT = 12_000_000
_WIDGET = "application/vnd.jupyter.widget-view+json"


def start_shell() -> None:
    """In a fresh interpreter: an IPython shell for magics, with no history and so no thread."""
    if current_shell():
        return
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        def enable_gui(self, gui: str | None = None) -> None:
            """Inline plots ask for this, and need no event loop."""

    Shell.instance(config=Config({"HistoryManager": {"enabled": False}}))


def refuse_input() -> None:
    def no_keyboard(*_: object, **__: object) -> NoReturn:
        raise EOFError(
            "A trial cannot read input(): it has no keyboard. Ask in an earlier cell, "
            "or to use a debugger, run with isolation='none'."
        )

    builtins.input = getpass.getpass = no_keyboard


def _encode(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def relay_displays(send: Callable[[Display], None]) -> None:
    shell = current_shell()
    if shell is None:
        return

    def publish(
        data: Any, metadata: Any = None, *_: Any, transient: Any = None, update: bool = False, **__: Any
    ) -> None:
        # A widget lives in this process, where the browser cannot reach it: its text form is shown.
        text = json.dumps([{kind: each for kind, each in data.items() if kind != _WIDGET}, metadata], default=_encode)
        if len(text) > DISPLAY_LIMIT:
            text = json.dumps([{"text/plain": f"[A display of {len(text) // 10**6} MB was left out.]"}, None])
        bundle, extra = json.loads(text)
        send(Display(bundle, extra, (transient or {}).get("display_id"), update))

    shell.display_pub.publish = publish
    shell.display_pub.clear_output = lambda wait=False: send(Display(None))
    if kernel := getattr(shell, "kernel", None):
        kernel.session.send = lambda *_, **__: None


def show_figures() -> None:
    """What IPython does at the end of each cell."""
    for library, _ in registry.imported() if current_shell() else ():
        library.show_figures()
