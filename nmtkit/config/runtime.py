"""Where and how a command computes."""

import os
from dataclasses import dataclass

from nmtkit.config.schema import Settings, option

MAX_LINE_BYTES = 1_000_000
MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class ThreadConfig(Settings):
    threads: int | None = option(
        None, help="CPU cores to use.  [default: all allowed]", minimum=1, maximum=MAX_THREADS
    )

    @property
    def cores(self) -> int:
        if self.threads:
            return self.threads
        from loky import cpu_count  # Heeds a scheduler's affinity mask and a container's quota.

        return cpu_count()


@dataclass(frozen=True, kw_only=True)
class DeviceConfig(ThreadConfig):
    device: str = option("auto", help="cpu, cuda or cuda:N; auto takes CUDA when present.")

    def share_of_machine(self, device: str) -> tuple[str, int]:
        """The device and the threads of one of torchrun's ranks, where all were given `device`."""
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        own = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if device == "cuda" else device
        return own, self.threads or max(1, self.cores // neighbours)
