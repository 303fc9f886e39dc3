"""Which files of a Delta log make up a version: a whole checkpoint, and the commits after it. Pure."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# Writers checkpoint every 10 or 100 commits. Files added before this many commits get no cross-file prefetch.
MAX_COMMITS = 1000

_NAME = re.compile(
    r"(?P<version>\d{20})\.(?:(?P<commit>json)|checkpoint(?:"
    r"\.\d{10}\.(?P<parts>\d{10})\.parquet|\.parquet|\.[0-9a-fA-F-]{36}\.(?:json|parquet)))",
    re.ASCII,
)


class LogFile(NamedTuple):
    version: int
    parts: int  # of the checkpoint that this belongs to; 0 for a commit


class Segment(NamedTuple):
    version: int
    commits: list[str]  # newest first
    checkpoint: list[str]


def log_file(name: str) -> LogFile | None:
    """What a name within `_delta_log/` holds; None unless it is a commit or a checkpoint."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    return LogFile(int(match["version"]), 0 if match["commit"] else max(int(match["parts"] or 1), 1))


def segment(log: Mapping[str, LogFile], version: int | None = None) -> Segment | None:
    """The files to replay for a version, by default the latest."""
    commits: dict[int, str] = {}
    checkpoints: dict[LogFile, list[str]] = {}
    for name, file in log.items():
        if version is None or file.version <= version:
            if file.parts:
                checkpoints.setdefault(file, []).append(name)
            else:
                commits[file.version] = name
    # A writer that died leaves a checkpoint with parts missing.
    base = max((file for file, names in checkpoints.items() if len(names) >= file.parts), default=None)
    if base is None and not commits:
        return None
    floor = base.version if base else -1
    after = sorted((number for number in commits if number > floor), reverse=True)[:MAX_COMMITS]
    checkpoint = sorted(checkpoints[base])[: base.parts] if base else []
    return Segment(after[0] if after else floor, [commits[number] for number in after], checkpoint)
