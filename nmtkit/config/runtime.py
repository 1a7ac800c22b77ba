"""Where and how a command computes."""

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
