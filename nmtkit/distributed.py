"""The processes of a command under torchrun. One alone needs no torch."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from nmtkit.config.runtime import DeviceConfig
from nmtkit.errors import NmtkitError, counted
from nmtkit.kernels.backends import card_count, resolve_device

if TYPE_CHECKING:
    from torch import Tensor

notices = logging.getLogger(__name__)

SHUTDOWN_VARIABLE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
_RANK_VARIABLES = "RANK", "MASTER_ADDR", "MASTER_PORT"


@dataclass(frozen=True)
class Ranks:
    index: int
    count: int
    device: str
    threads: int

    @property
    def leads(self) -> bool:
        """The first rank alone validates, saves, reports and watches the clock."""
        return self.index == 0

    def add_up(self, tensor: "Tensor") -> None:
        """Replace `tensor` with its sum over the ranks."""
        if self.count > 1:
            from torch import distributed

            with _contact():
                distributed.all_reduce(tensor)

    def sums(self, *numbers: float) -> list[float]:
        import torch

        self.add_up(tensor := torch.tensor(numbers, dtype=torch.float64))
        return tensor.tolist()

    def wait_for_all(self) -> None:
        if self.count > 1:
            self.sums(0)

    def highest(self, number: int) -> int:
        return int(max(self.sums(*(number * (rank == self.index) for rank in range(self.count)))))

    def from_leader(self, value: Any) -> Any:
        """The first rank's `value`, passed as JSON."""
        import torch

        text = bytearray(json.dumps(value).encode()) if self.leads else bytearray()
        [size] = self.sums(len(text))
        text = text or bytearray(int(size))
        self.add_up(torch.frombuffer(text, dtype=torch.uint8))
        return json.loads(text)


@contextmanager
def joined(config: DeviceConfig, timeout: float, torchrun_only: bool = False) -> Iterator[Ranks]:
    """Meet the other ranks that torchrun's environment names, and share out the machine.

    Only torchrun sets LOCAL_RANK, while a cluster may set the other variables for every command.
    """
    device = resolve_device(config.device)
    count = 1 if torchrun_only and "LOCAL_RANK" not in os.environ else _rank_count()
    if count == 1:
        yield Ranks(0, 1, device, config.cores)
        return
    import torch
    from torch import distributed

    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    threads = config.threads or max(1, config.cores // neighbours)
    if device != "cpu":
        torch.cuda.set_device(device := _own_card(device, neighbours))
    if not distributed.is_torchelastic_launched():
        notices.info(f"WORLD_SIZE is {count}: waiting for the other ranks to start.")
    with _contact():
        distributed.init_process_group(
            "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl",
            timeout=timedelta(seconds=timeout),
        )
    if distributed.get_rank():
        logging.getLogger("nmtkit").setLevel(logging.WARNING)  # The first rank speaks for all.
    try:
        yield Ranks(distributed.get_rank(), count, device, threads)
    finally:
        distributed.destroy_process_group()


def shutdown_seconds() -> int | None:
    """How long torchrun lets a rank go on after a signal. A rank cannot ask for more."""
    from torch import distributed

    launched = distributed.is_available() and distributed.is_torchelastic_launched()
    return int(os.environ.get(SHUTDOWN_VARIABLE, 30)) if launched else None


def _own_card(device: str, ranks_here: int) -> str:
    """All ranks of a machine refuse together, so that none waits for the others."""
    rank = int(os.environ.get("LOCAL_RANK", 0))
    ranks_here = max(ranks_here, rank + 1)
    if device != "cuda" and ranks_here > 1:
        raise NmtkitError(
            f"--device {device} would put all {ranks_here} ranks of this machine on one GPU. Use "
            "--device cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if ranks_here > (cards := card_count()):
        raise NmtkitError(
            f"There are {ranks_here} ranks on this machine, but torch finds {counted(cards, 'GPU')}"
            f". Start torchrun with --nproc-per-node {cards}, or use --device cpu."
        )
    return resolve_device(f"cuda:{rank}") if device == "cuda" else device


def _rank_count() -> int:
    """A cluster may set WORLD_SIZE for every command, without a way to meet any other rank."""
    size = os.environ.get("WORLD_SIZE", "")
    if not size.isdecimal() or int(size) < 2:
        return 1
    if missing := [name for name in _RANK_VARIABLES if not os.environ.get(name)]:
        notices.info(
            f"WORLD_SIZE is {size}, but {missing[0]} is not set, so this process works alone. "
            "Start several ranks with torchrun."
        )
        return 1
    return int(size)


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        first_line, _, _ = str(error).partition("\n")
        cause = re.sub(r"^\[.*?\] ", "", first_line)  # Without its place in gloo's source.
        raise NmtkitError(
            "Another rank has stopped or does not answer. Start the same command again to go on "
            f"from what was last saved. ({cause})"
        ) from error
