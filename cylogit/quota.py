"""The processor quota of the container, which OpenMP runtimes ignore."""

import os


def cpu_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int | None:
    """The tightest quota on this process's control groups, in whole processors rounded up."""
    groups = {"/"}
    for line in _words(membership):
        group = line.split(":", 2)[-1]
        while group.startswith("/") and group not in groups:
            groups.add(group)
            group = os.path.dirname(group)
    limits = []
    for group in groups:
        old = f"{root}/cpu{group}/cpu.cfs"
        limit = _words(f"{root}{group}/cpu.max") or (
            _words(f"{old}_quota_us") + _words(f"{old}_period_us")
        )
        if len(limit) == 2 and limit[0].isdigit():  # no limit is "max", or -1 in version 1
            limits.append(-(-int(limit[0]) // int(limit[1])))
    return min(limits, default=None)


def _words(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).split()
    except OSError:
        return []
