"""Ctrl-C during training."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Lets the step finish after a first Ctrl-C, so that no half update is saved."""
    interrupt = threading.Event()
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield interrupt
        return

    def defer(*_: object) -> None:
        interrupt.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def ignore_interrupt(_: int) -> None:
    """Keeps a worker alive while the main process finishes its step."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
