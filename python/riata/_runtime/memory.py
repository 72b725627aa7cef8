"""The memory limit of a job, so that the core raises ``MemoryError`` before an out-of-memory kill."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from math import inf
from pathlib import Path
from time import monotonic
from typing import NamedTuple

# Reading the kernel's counters is slow relative to a small fit, so a measurement is reused for this long.
MAX_MEASUREMENT_AGE_SECONDS = 0.02

# The counters are approximate, and include freed blocks that the allocator will reuse. So they never cause
# the rejection of a job below this size.
MIN_AVAILABLE_BYTES = 16_000_000

if sys.platform == "win32":

    def _get_physical_bytes() -> int:
        # A MEMORYSTATUSEX is eight words: the first holds its size, the second the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])

    def _apply_resource_limits(limit: int) -> int:
        return limit

else:
    import resource

    # Each limit, and the field of /proc/self/statm that counts the pages charged to it.
    _STATM_FIELDS = ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5))

    def _get_physical_bytes() -> int:
        return os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()

    def _apply_resource_limits(limit: int) -> int:
        # Read for every job, because servers often set them after their imports.
        for resource_id, field in _STATM_FIELDS:
            soft_limit, _ = resource.getrlimit(resource_id)
            if soft_limit != resource.RLIM_INFINITY:
                page_counts = _read_text("/proc/self/statm").split()
                mapped_bytes = int(page_counts[field]) * resource.getpagesize() if page_counts else 0
                limit = max(0, min(limit, soft_limit - mapped_bytes))
        return limit


class Cgroup(NamedTuple):
    """The files of a memory cgroup, and the prefix of the hierarchical counters in its ``memory.stat``."""

    limit_file: Path
    usage_file: Path
    stat_file: Path
    counter_prefix: str

    def read_limit(self) -> float:
        """The limit in bytes, or infinity."""
        text = _read_text(self.limit_file)
        return int(text) if text.isdecimal() else inf

    def read_usage(self) -> int:
        """The bytes that its processes hold, less the page cache and slabs that the kernel can reclaim."""
        usage = _read_text(self.usage_file)
        if not usage.isdecimal():
            return _parse_counter(_read_text("/proc/self/status"), "RssAnon")
        stat = _read_text(self.stat_file)
        reclaimable = ("active_file", "inactive_file", "slab_reclaimable")
        return max(
            0, int(usage) - sum(_parse_counter(stat, self.counter_prefix + key) for key in reclaimable)
        )


class MemoryMonitor:
    """Measures the memory that is available on the machine and in the process's cgroups."""

    def __init__(self, physical_bytes: int, cgroups: list[Cgroup], meminfo_file: Path) -> None:
        self._physical_bytes = physical_bytes
        self._cgroups = [cgroup for cgroup in cgroups if cgroup.read_limit() < physical_bytes]
        self._meminfo_file = meminfo_file
        self._measurement = (-inf, 0)  # its expiry time and its value, replaced together

    def get_available_bytes(self) -> int:
        """The bytes that can be allocated without an out-of-memory kill, as measured recently."""
        expiry_time, available = self._measurement
        if (now := monotonic()) >= expiry_time:
            available = self._measure_available_bytes()
            self._measurement = (now + MAX_MEASUREMENT_AGE_SECONDS, available)
        return available

    def _measure_available_bytes(self) -> int:
        limits = [self._physical_bytes, *(each.read_limit() - each.read_usage() for each in self._cgroups)]
        meminfo = _read_text(self._meminfo_file)
        if "MemAvailable" in meminfo:
            limits.append(_parse_counter(meminfo, "MemAvailable") + _parse_counter(meminfo, "SwapFree"))
        return max(MIN_AVAILABLE_BYTES, int(min(limits)))


def get_memory_limit() -> int:
    """The maximum number of bytes that one job may allocate."""
    return _apply_resource_limits(_MONITOR.get_available_bytes())


def find_cgroups(membership: str, root: Path) -> Iterator[Cgroup]:
    """The memory cgroups named in ``/proc/self/cgroup``, and all their ancestors."""
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            mount, limit, usage, prefix = root, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            mount, limit, usage, prefix = (
                root / "memory",
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                "total_",
            )
        else:
            continue
        cgroup_path = Path(name.lstrip("/"))
        for ancestor in (cgroup_path, *cgroup_path.parents):
            directory = mount / ancestor
            yield Cgroup(directory / limit, directory / usage, directory / "memory.stat", prefix)


def _read_text(path: Path | str) -> str:
    """The text of a file, or an empty string on a system that lacks it."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _parse_counter(text: str, name: str) -> int:
    """The bytes on a line ``name 123`` or ``name: 123 kB`` of a kernel file, or 0 if there is none."""
    match = re.search(rf"\n{name}:?\s+(\d+)( kB)?", "\n" + text)
    return int(match[1]) * (1024 if match[2] else 1) if match else 0


_MONITOR = MemoryMonitor(
    _get_physical_bytes(),
    list(find_cgroups(_read_text("/proc/self/cgroup"), Path("/sys/fs/cgroup"))),
    Path("/proc/meminfo"),
)
