"""An order-preserving map over threads, for work in libraries that release the GIL.

Training runs this module on GPU images that ship Python 3.12, which lacks `os.process_cpu_count`
and `Executor.map(buffersize=...)`.
"""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from thermojax.errors import UserError

_MAX_THREADS = 8


def count_cores() -> int:
    """Returns the number of cores available to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yields `function(item)` in order, with bounded read-ahead to limit memory use."""
    thread_count = min(count_cores(), _MAX_THREADS)
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_catching_errors[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Result | UserError]]:
    """Yields each item with its result or its `UserError`, and continues after errors."""

    def call_catching_error(item: Item) -> tuple[Item, Result | UserError]:
        try:
            return item, function(item)
        except UserError as error:
            return item, UserError(str(error))  # Without the traceback, which retains the images.

    return map_in_threads(call_catching_error, items)
