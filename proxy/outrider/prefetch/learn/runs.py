"""How many neighbouring files, or units, a worker's task takes before it jumps to another task's."""

from collections import deque
from collections.abc import Hashable
from statistics import median_low

from outrider.prefetch import tuning

# More than any worker's threads.
_MAX_RUNS = 128


class _Run:
    __slots__ = ("cut", "length", "moves")

    def __init__(self) -> None:
        self.length = 0
        self.cut = False  # if it stops here, it leaves something unread
        self.moves: deque[int] = deque(maxlen=tuning.RUN_OVERTAKEN)


class Runs:
    """`limit` is the length of recent runs, once `evidence` of them have ended, and otherwise 0."""

    def __init__(self) -> None:
        self._steps = 0
        self._runs: dict[Hashable, _Run] = {}  # by the place that would extend each, the stalest first
        self._moving: dict[_Run, None] = {}
        self._ended: deque[_Run] = deque(maxlen=tuning.RUNS_KEPT)
        self._count = self._limit = 0

    def limit(self, evidence: int) -> int:
        return self._limit if self._count >= evidence else 0

    def step(self, place: Hashable, following: Hashable, cut: bool) -> int:
        """Note a visit, and return its place in its run. `cut` says that `following` exists and is unread."""
        self._steps += 1
        run = self._runs.pop(place, None) or _Run()
        self._runs[following] = run
        if len(self._runs) > _MAX_RUNS:
            del self._runs[next(iter(self._runs))]
        run.length, run.cut = run.length + 1, cut
        run.moves.append(self._steps)
        self._moving.pop(run, None)
        self._moving[run] = None
        changed = run in self._ended
        if changed:
            self._ended.remove(run)
            self._count -= 1
        if self._limit and run.length > 2 * self._limit + 1:
            self._ended.clear()
            self._count, changed = 0, True
        overtaken = run.moves[0] if len(run.moves) == tuning.RUN_OVERTAKEN else 0
        while (stalest := next(iter(self._moving))).moves[-1] < max(
            overtaken, self._steps - tuning.RUN_ABANDONED
        ):
            del self._moving[stalest]
            if stalest.cut:
                self._ended.append(stalest)
                self._count, changed = self._count + 1, True
        if changed:
            lengths = [each.length for each in self._ended] or [0]
            middle = median_low(lengths)
            self._limit = max((each for each in lengths if each < tuning.DOUBLE_RUN * middle), default=0)
        return run.length
