"""How much memory this process may take: the machine's, a container's, or its own limit."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_left() -> int:
    """The bytes between what the process holds and the lowest of its limits."""
    held = psutil.Process().memory_info()
    limits = [psutil.virtual_memory().total, *_control_group_limits()]
    if sys.platform == "win32":
        return min(limits + _job_limits(ctypes.windll.kernel32)) - held.rss
    import resource

    # These two count address space, of which much is reserved and never touched.
    reserved = {resource.RLIMIT_AS: held.vms, resource.RLIMIT_DATA: getattr(held, "data", held.rss)}
    own = [(resource.getrlimit(kind)[0], used) for kind, used in reserved.items()]
    lefts = [limit - used for limit, used in own if limit != resource.RLIM_INFINITY]
    return min([min(limits) - held.rss, *lefts])


def _control_group_limits() -> Iterator[int]:
    """Linux: the limits of Docker, Kubernetes, Slurm and systemd, which psutil does not read.

    A limit may stand on any ancestor of the process's group, and a container sees its own group
    as the root.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such group here, or no limit: "max"
                yield int((_GROUPS / controllers / folder / name).read_text())


def _job_limits(kernel32: ctypes.CDLL) -> list[int]:
    """Windows: the limits of the process's job object, which is how containers set theirs."""
    layout = struct.Struct("16x I 92x Q Q 16x")  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, 64-bit
    answer = ctypes.create_string_buffer(layout.size)
    kernel32.QueryInformationJobObject(None, 9, answer, layout.size, None)  # zeros if it has none
    flags, of_process, of_job = layout.unpack(answer.raw)
    return [limit for bit, limit in [(0x100, of_process), (0x200, of_job)] if flags & bit]
