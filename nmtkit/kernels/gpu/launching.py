"""How a Triton kernel is started."""

from typing import Any

import torch


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    # Triton uses the thread's current device, wherever the tensors are.
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **constants)
