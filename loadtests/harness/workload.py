"""What a suite is made of."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BUCKET = "bench"
DATA = Path(os.environ.get("OUTRIDER_BENCH_DATA") or Path.home() / ".cache" / "outrider-bench")
MIB = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Dataset:
    """`build` fills an empty folder, which the store serves as s3://bench/<name>/. It is called once."""

    name: str
    build: Callable[[Path], None]

    @property
    def folder(self) -> Path:
        return DATA / BUCKET / self.name

    def obtain(self) -> None:
        built = DATA / ".built" / self.name
        if built.exists() and self.folder.exists():
            return
        print(f"Generating {self.folder}", file=sys.stderr, flush=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.build(self.folder)
        built.parent.mkdir(exist_ok=True)
        built.touch()

    def files(self) -> Iterable[Path]:
        return (path for path in self.folder.rglob("*") if path.is_file())


@dataclass(frozen=True, slots=True)
class Query:
    """One engine process's work.

    `reader` is "module:function". A fresh process calls `function(endpoint, **arguments)`, which imports and
    sets up its engine, sends no request, and returns the query as a function. Only that function is timed. It
    returns the answer as numbers, strings and lists, in a fixed order.
    """

    reader: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Bound:
    """The origin may send at most `times` the direct bytes, and `plus` more."""

    times: float
    plus: int = 0


FULL_SCAN = Bound(1.1)
JOIN = Bound(2)  # Small tables and row groups may be fetched whole.
SELECTIVE = Bound(1.5, 4 * MIB)


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    datasets: tuple[Dataset, ...]
    queries: tuple[Query, ...]  # Each in its own process; one straight after another, unless `together`.
    together: bool = False
    bound: Bound = FULL_SCAN
    speedup: float | None = None  # A target of its own for cold against direct.
    tags: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # For the sidecar.
    earlier: Query | None = None  # Run through a sidecar that then stops, and leaves its cache directory.
