"""The processes of one `translate` under torchrun. They share files, and wait for each other."""

import os
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.backends import resolve_device


class Ranks(NamedTuple):
    number: int
    size: int

    @classmethod
    def from_environment(cls) -> "Ranks":
        # Only torchrun sets LOCAL_RANK; a cluster may set the others for every command.
        if "LOCAL_RANK" not in os.environ:
            return cls(0, 1)
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def share_machine(self, config: TranslationConfig) -> TranslationConfig:
        """Give this rank a GPU, or cores, of its own."""
        if self.size == 1:
            return config
        device = config.device if config.precision == "int8" else resolve_device(config.device)
        device, threads = config.share_of_machine(device)
        return replace(config, device=device, threads=threads)

    def wait_for_all(self) -> None:
        if self.size == 1:
            return
        from torch import distributed

        try:
            if not distributed.is_initialized():
                # A dead rank is noticed at once; the limit is for a slow one.
                distributed.init_process_group("gloo", timeout=timedelta(days=7))
            distributed.barrier()
        except RuntimeError as error:
            raise NmtkitError("Another rank has stopped. Run the same command to go on.") from error
