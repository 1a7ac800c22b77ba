"""Running an iterator on a thread of its own."""

import threading
from collections.abc import Generator, Iterable
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterable[Item], count: int) -> Generator[Item, None, None]:
    """The same items and errors, with up to `count` of them made in advance.

    Unlike an executor's, the thread does not hold up exit while it waits on an open pipe.
    """
    ready: SimpleQueue[tuple[Item] | BaseException] = SimpleQueue()
    room, closed = threading.Semaphore(count), threading.Event()

    def produce() -> None:
        try:
            remaining = iter(items)
            while room.acquire() and not closed.is_set():
                ready.put((next(remaining),))
        except BaseException as ending:
            ready.put(ending)

    threading.Thread(target=produce, daemon=True).start()
    try:
        while isinstance(result := ready.get(), tuple):
            room.release()
            yield result[0]
        if not isinstance(result, StopIteration):
            raise result
    finally:
        closed.set()
        room.release()
