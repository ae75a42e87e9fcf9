"""Work in background threads, and its progress.

These are daemon threads. Those of `concurrent.futures` keep the process alive, so Ctrl-C would have to wait
for a stalled download.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from threading import Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")
T = TypeVar("T")
MAX_WORKERS = 16
"""How many remote files are read at once."""
_POLL_SECONDS = 0.25  # on Windows an endless wait ignores Ctrl-C

Progress = Callable[[int, int], None]
"""Called with the amount done, and the total as far as it is known."""


class BackgroundTask(Generic[T]):
    """A function that starts at once in a thread of its own."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._result = work()
        except BaseException as error:
            self._error = error

    def result(self) -> T:
        """Wait for the function, and return its result or raise its exception."""
        while self._thread.is_alive():
            self._thread.join(_POLL_SECONDS)
        if self._error:
            raise self._error
        return self._result


def parallel_map(
    work: Callable[[Item], T],
    items: Iterable[Item],
    max_workers: int,
    is_quick: Callable[[Item], bool] | None = None,
) -> Iterator[T]:
    """Like `map`, in order, but with up to `max_workers` items started ahead of the caller.

    An item that `is_quick` is not worth a thread, and is done when its turn comes.
    """
    if max_workers == 1:
        yield from map(work, items)
        return
    pending: deque[Callable[[], T]] = deque()
    for item in items:
        get_result: Callable[[], T] = partial(work, item)
        if not is_quick or not is_quick(item):
            get_result = BackgroundTask(get_result).result
        pending.append(get_result)
        if len(pending) >= max_workers:
            oldest = pending.popleft()
            yield oldest()
    while pending:
        oldest = pending.popleft()
        yield oldest()


def no_progress(done: int, total: int) -> None:
    """A `Progress` that shows nothing."""
