"""Ways to keep the host from waiting for a GPU: recorded graphs and asynchronous copies."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ONE_CAPTURE_AT_A_TIME = threading.Lock()


def bucket_step(count: int, least: int, sizes_in_an_octave: int) -> int:
    """The multiple to which `count` is rounded up, so that few shapes occur."""
    octave = 1 << (count - 1).bit_length() >> 1
    return max(least, octave // sizes_in_an_octave)


class Graphs:
    """For one key, `work` must issue the same operations on the same tensors.

    It must move nothing to or from the host, and keep no tensor that it makes: all the graphs
    share their memory.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._stream: torch.cuda.Stream | None = None

    def run(self, key: Hashable, work: Callable[[], None]) -> None:
        if key in self._graphs:
            self._graphs[key].replay()
            return
        try:
            # This also compiles kernels and opens this thread's libraries, which a capture cannot.
            work()
            if key in self._seen:  # Most shapes that come once never come again.
                self._graphs[key] = self._capture(work)
            self._seen.add(key)
        except BaseException:
            self._graphs.clear()  # Their memory may be what was lacking.
            raise

    def _capture(self, work: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """Record the work without doing it."""
        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)
        pool: Any = next((earlier.pool() for earlier in self._graphs.values()), None)
        with _ONE_CAPTURE_AT_A_TIME, torch.cuda.device(self._device), _undisturbed():
            graph = torch.cuda.CUDAGraph()
            # Other threads, such as NCCL's watchdog, may go on calling CUDA.
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                work()
        return graph


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep the end of an unrelated graph from harming this one.

    Collected during a capture, it would spoil that. And torch then frees the cuBLAS workspace of
    its stream, so a graph must hold one in its own memory, as those of `torch.compile` do.
    """
    collecting = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type != "cuda" or not array.size:
        return tensor.to(device)
    # torch does not reuse pinned memory before the copies queued from it are done.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


class PendingValues:
    """A number that a device may still be working out. Only `float` waits for it."""

    def __init__(self, number: Tensor | float) -> None:
        self._number, self._arrival = number, None
        if isinstance(number, Tensor) and number.is_cuda:
            self._number = number.to("cpu", non_blocking=True)
            self._arrival = torch.cuda.current_stream(number.device).record_event()

    def __float__(self) -> float:
        if self._arrival is not None:
            self._arrival.synchronize()
        return float(self._number)
