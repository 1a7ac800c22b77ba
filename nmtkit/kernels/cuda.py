"""Ways to keep the host from waiting for a GPU: recorded graphs and asynchronous copies."""

import gc
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from nmtkit.kernels import fallback
from nmtkit.kernels.interface import Packed

_ALIGNMENT = 128  # Bytes. Triton compiles a kernel again for an input that is less aligned.

# All graphs on a device share their memory, so one's result must be copied before the next runs.
_ONE_GRAPH_AT_A_TIME = threading.Lock()
_LIVING_GRAPHS: "WeakKeyDictionary[torch.cuda.CUDAGraph, torch.device]" = WeakKeyDictionary()


def bucket_step(count: int, least: int, sizes_in_an_octave: int) -> int:
    """The multiple to which `count` is rounded up, so that few shapes occur."""
    octave = 1 << (count - 1).bit_length() >> 1
    return max(least, octave // sizes_in_an_octave)


class DevicePacked(NamedTuple):
    """A `Packed` on the device, whose shapes depend on the number of tokens alone."""

    ids: Tensor
    offsets: Tensor
    positions: Tensor
    features: Tensor | None = None

    @staticmethod
    def arrays(sentences: Packed) -> list[np.ndarray]:
        ids, offsets, features = sentences
        offsets = np.append(offsets, offsets[-1:].repeat(len(ids) + 1 - len(offsets)))
        return [ids, offsets, sentences.positions, *([] if features is None else [features])]


class Graphs:
    """Runs work on a device, and replays it as one CUDA graph once its shapes have recurred."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._inputs: dict[Hashable, _GraphInputs] = {}
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def run(self, key: Hashable, work: Callable[..., Tensor], *arrays: np.ndarray) -> Tensor:
        """`work` takes the arrays as tensors.

        For one key and one set of shapes it must issue the same operations. It must move nothing
        to or from the host, and keep no tensor that it makes.
        """
        key = key, *(array.shape for array in arrays)
        with _ONE_GRAPH_AT_A_TIME:
            recurs = key in self._inputs  # Most shapes that come once never come again.
            if not recurs:
                self._inputs[key] = _GraphInputs(arrays, self._device)
            work = partial(work, *self._inputs[key].filled(arrays))
            if key in self._graphs:
                graph, result = self._graphs[key]
                graph.replay()
                return result.clone()
            try:
                # This compiles kernels and opens this thread's libraries, which a capture cannot.
                result = work()
            except BaseException:
                self._graphs.clear()  # Their memory may be what was lacking.
                raise
            if recurs and not fallback.failures:
                self._record(key, work)
            return result

    def _record(self, key: Hashable, work: Callable[[], Tensor]) -> None:
        try:
            self._graphs[key] = self._capture(work)
        except Exception as error:
            self._graphs.clear()
            if fallback.is_out_of_memory(error):
                raise
            fallback.give_up({"graphs": fallback.summary_of(error)})

    def _capture(self, work: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """Record the work without doing it.

        With one stream and one pool for a device, cuBLAS's workspace lies in memory that lasts as
        long as any graph. `torch.cuda.graph` would wait for all threads, and empty torch's cache.
        """
        _make_room(self._device)
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        earlier = [each for each, device in _LIVING_GRAPHS.items() if device == self._device]
        gc.disable()  # Another graph, collected within the capture, would spoil it.
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(_capture_stream(self._device)):
                # Other threads, such as NCCL's watchdog, may go on calling CUDA.
                graph.capture_begin(earlier[0].pool() if earlier else None, "thread_local")
                try:
                    result = work()
                except BaseException:
                    with suppress(RuntimeError):  # It would only say that there was an error.
                        graph.capture_end()
                    graph.reset()  # Later, this could free the workspace of another pool's graph.
                    raise
                graph.capture_end()
        finally:
            if collecting:
                gc.enable()
        _LIVING_GRAPHS[graph] = self._device
        return graph, result


def _make_room(device: torch.device) -> None:
    """A capture needs as much memory as the run before it, and cannot use or free torch's cache."""
    (free, total), held = torch.cuda.mem_get_info(device), torch.cuda.memory_reserved(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device) - held
    if min(free, allowed) < held:
        torch.cuda.empty_cache()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class _GraphInputs:
    """The tensors that a graph reads. They lie in one buffer, so that one copy fills them."""

    def __init__(self, arrays: Sequence[np.ndarray], device: torch.device) -> None:
        sizes = [array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays]
        self._starts = np.cumsum([0, *sizes[:-1]]).tolist()
        self._buffer = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        self._tensors = [
            self._buffer[start : start + array.nbytes]
            .view(torch.from_numpy(np.empty(0, array.dtype)).dtype)
            .view(array.shape)
            for start, array in zip(self._starts, arrays, strict=False)
        ]

    def filled(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        staged = torch.empty(len(self._buffer), dtype=torch.uint8, pin_memory=self._buffer.is_cuda)
        memory = staged.numpy()
        for start, array in zip(self._starts, arrays, strict=False):
            np.ndarray(array.shape, array.dtype, memory, start)[...] = array
        self._buffer.copy_(staged, non_blocking=True)
        return self._tensors


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type != "cuda" or not array.size:
        return tensor.to(device)
    # torch does not reuse pinned memory before the copies queued from it are done.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


class Download:
    """Values that a device may still be working out. Reading waits for them alone."""

    def __init__(self, values: Tensor | float) -> None:
        self._values, self._arrival = values, None
        if isinstance(values, Tensor) and values.is_cuda:
            self._values = values.to("cpu", non_blocking=True)
            self._arrival = torch.cuda.current_stream(values.device).record_event()

    def numpy(self) -> np.ndarray:
        if self._arrival is not None:
            self._arrival.synchronize()
        return np.asarray(self._values)

    def __float__(self) -> float:
        return float(self.numpy())
