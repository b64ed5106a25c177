"""Which CPUs get a ring, and how large. Rings are locked memory, and a node may have a recorder per rank."""

import errno
import mmap
import os
import resource
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from timeloom.formats.perf import abi
from timeloom.recorder.sampling import native
from timeloom.recorder.sampling.pmus import all_pmus, kernel_setting, listed_cpus

DUMMY = abi.Attributes(type=abi.EventType.SOFTWARE, config=abi.DUMMY, exclude_kernel=1)
CPUS = Path("/sys/devices/system/cpu")

_LARGEST_RING, _SMALLEST_RING = 32 << 20, max(32 << 10, mmap.PAGESIZE)
_ALL_RINGS, _LEAST_FOR_A_RANK = 256 << 20, 16 << 20
_LARGEST_AWAY, _ALL_AWAY = 2 << 20, 32 << 20
_FAIR_RING = 256 << 10  # No ring at home shrinks below this for the sake of CPUs that may never be used.
_CAP_IPC_LOCK = 14


def _exists(cpu: int) -> bool:
    try:
        os.close(native.open_event(DUMMY, 0, cpu))
    except OSError as error:
        return error.errno == errno.ENODEV
    return True


def all_cpus() -> list[int]:
    """By the kernel's numbers. In a container, lxcfs covers the list with one that counts from 0."""
    with suppress(OSError):
        if (CPUS / "online").stat().st_dev == CPUS.parent.stat().st_dev:
            return listed_cpus(CPUS / "online")
    found = {cpu for pmu in all_pmus().values() for cpu in pmu.cpus or ()}
    found = found or set(range(next(cpu for cpu in count() if not _exists(cpu))))
    return sorted(found | os.sched_getaffinity(0))


def home_of(threads: Iterable[int], sharers: int = 1) -> set[int]:
    """The CPUs that these threads may use now, and those kept free for a lone program to move to."""
    home = set(listed_cpus(CPUS / "isolated") if sharers == 1 else ())
    for tid in threads:
        with suppress(ProcessLookupError):
            home |= os.sched_getaffinity(tid)
    return home


def lockable(cpus: int, sharers: int = 1) -> int | None:
    """The bytes that each of so many recorders can lock. None is no limit."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text("latin-1").splitlines())
    own, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    exempt = int(status["CapEff"], 16) >> _CAP_IPC_LOCK & 1 or kernel_setting("perf_event_paranoid") == -1
    if own < 0 or exempt:
        return None
    # The kernel charges a user's common allowance first, so a late recorder cannot count on both.
    common = (kernel_setting("perf_event_mlock_kb") or 0) * 1024 * cpus
    return common + own if sharers == 1 else max(common // sharers, own)


def locked_bytes(sizes: dict[int, int]) -> int:
    return sum(sizes.values()) + len(sizes) * mmap.PAGESIZE


def _power_within(size: int) -> int:
    return max(_SMALLEST_RING, 1 << max(size, 1).bit_length() - 1)


def ring_sizes(
    wanted: int, cpus: Iterable[int], home: set[int], sharers: int = 1
) -> Iterator[dict[int, int]]:
    """Sizes by CPU, best first. Locked memory may allow only the later ones.

    A program can leave its `home`, so the other CPUs get small rings for as long as there is space.
    """
    every = set(cpus)
    home = home & every or every
    away = every - home
    budget = max(_ALL_RINGS // sharers, _LEAST_FOR_A_RANK)
    best = min(_power_within(2 * wanted - 1), _LARGEST_RING, _power_within(budget // len(home)))
    large, small = best, min(best, _LARGEST_AWAY, _power_within(_ALL_AWAY // sharers // max(1, len(away))))
    while away and large >= min(best, _FAIR_RING):
        yield {cpu: large if cpu in home else small for cpu in sorted(every)}
        if small > _SMALLEST_RING and (small * len(away) >= large * len(home) or large <= _FAIR_RING):
            small //= 2
        else:
            large //= 2
            small = min(small, large)
    while best >= _SMALLEST_RING:
        yield dict.fromkeys(sorted(home), best)
        best //= 2
