"""Memory defaults that fit the container: ram, the process's own needs and the parser's cap, together."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from outrider.config.settings import MIN_PARSER_MEMORY, MIN_RAM, Settings
from outrider.config.values import ConfigError, MiB, format_size

# What the serving process uses beyond `ram`: the interpreter, libraries, tables and socket buffers.
OVERHEAD = 150 * MiB
# cgroup v1 spells "no limit" as a number near 2**63.
_UNLIMITED = 2**60


def cgroup_limit(root: Path = Path("/")) -> int | None:
    """The tightest memory limit on this process's cgroup or its ancestors, under v1 or v2."""
    limits = []
    for file in _limit_files(root):
        try:
            limits.append(int(file.read_text()))
        except (OSError, ValueError):  # Not mounted here, or v2's "max".
            continue
    return min((limit for limit in limits if limit < _UNLIMITED), default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, group = membership.partition(":")[2].partition(":")
        if not controllers:
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container often sees the host's path, while its own group is mounted at the top.
        inner = PurePosixPath(group.lstrip("/"))
        for level in (inner, *inner.parents):
            yield mount / level / name


def needed(settings: Settings) -> int:
    """The most that the serving process and its parser use together."""
    return settings.ram + OVERHEAD + (settings.parser_memory if settings.prefetch else 0)


def fit(limit: int, ram: int | None, parser_memory: int | None, share: float) -> tuple[int, int]:
    """Choose whichever of `ram` and `parser_memory` is None, so that everything fits in `limit`."""
    if parser_memory is None:
        parser_memory = max(MIN_PARSER_MEMORY, min(Settings().parser_memory, limit // 4))
    if ram is None:
        ram = min(int(limit * share), limit - OVERHEAD - parser_memory) // MiB * MiB
        if ram < MIN_RAM:
            raise ConfigError(
                f"the memory limit of {format_size(limit)} leaves no room for a cache; raise it to at least "
                f"{format_size(OVERHEAD + parser_memory + MIN_RAM)}, or set --ram yourself"
            )
    return ram, parser_memory
