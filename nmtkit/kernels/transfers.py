"""Copies between the host and a GPU, for which the host does not wait."""

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    if device.type != "cuda" or not array.size:
        return tensor.to(device)
    # torch does not reuse pinned memory before the copies queued from it are done.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


class Reading:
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
