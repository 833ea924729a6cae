"""Lets a training step finish after Ctrl-C or SIGTERM, so no half update is saved."""

import os
import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from signal import SIGINT, SIGTERM, Signals
from typing import Any

_DEFAULT_HANDLERS: dict[Signals, Any] = {
    SIGINT: signal.default_int_handler,
    SIGTERM: signal.SIG_DFL,
}


def unhandled(*signals: Signals) -> list[Signals]:
    """Those that the user neither handles nor ignores, and that this thread can."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [s for s in signals if signal.getsignal(s) is _DEFAULT_HANDLERS[s]]


@contextmanager
def deferred(signals: Collection[Signals]) -> Iterator[set[int]]:
    """Yields the set of signals received so far, which take effect on leaving.

    A second Ctrl-C stops at once. A second SIGTERM does not, since a rank may get one
    from the scheduler and another from its launcher.
    """
    received: set[int] = set()
    process = os.getpid()

    def defer(number: int, _: object) -> None:
        received.add(number)
        if number == SIGINT:
            signal.signal(SIGINT, signal.default_int_handler)
        elif os.getpid() != process:  # A forked child inherits this handler.
            _terminate()

    for number in signals:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        for number in signals:
            if signal.getsignal(number) is defer:
                signal.signal(number, _DEFAULT_HANDLERS[number])
        if SIGTERM in received:
            _terminate()
    if received:
        raise KeyboardInterrupt


def ignore(signals: Collection[Signals], _worker_id: int) -> None:
    """Keeps a loader's worker alive while the main process finishes its step."""
    for number in signals:
        signal.signal(number, signal.SIG_IGN)


def _terminate() -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(SIGTERM, signal.SIG_DFL)
    signal.raise_signal(SIGTERM)
    # A container's first process outlives the signal. This is the shell's code for it.
    raise SystemExit(128 + SIGTERM)
