"""Deferral of SIGINT and SIGTERM until the training loop has saved a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yields the list of received signal numbers. Only the main thread receives signals."""
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in signal_numbers
    }
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
