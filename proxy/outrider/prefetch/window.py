"""How far ahead one scan may fetch. No I/O and no clock.

Two limits apply. The window bounds the credit held: it grows with use, shrinks with waste, and need
never exceed what the engine consumes in a few round trips. The stake bounds what is lost if the query
stops now: a few MiB plus a share of what it has read. Only a scan that shows no sign of being selective
may stake more than that.
"""

from outrider.origin.pace import MAX_PART, Pace
from outrider.prefetch.ledger import Account, Ledger

BASE_STAKE = 7 << 19
STAKE_SHARE = 0.4
# Beyond the stake, a full scan may be this many times what it has read ahead.
_BOLDNESS = 4
# It stops being bold once it has lost this share of what it has read.
_BOLD_LOSS = 0.1
_FIRST_WINDOW = 8 << 20
_MIN_WINDOW = 1 << 20
_MIN_TARGET = 24 << 20
_TRIPS_AHEAD = 4
_RATE_SECONDS = 0.1


class Window:
    def __init__(self, ledger: Ledger, limit: int, pace: Pace) -> None:
        self.tails = Account(ledger)
        self.data = Account(ledger)
        self.bold_tails = self.bold_data = False
        self.step_bytes = 0  # what the cursors need to be one step ahead
        self.size = 0
        self._ledger = ledger
        self._limit = limit
        self._pace = pace
        self._earned = _FIRST_WINDOW
        self._balance = 0
        self._demand = 0
        self._rate = 0.0
        self._rate_since = 0.0
        self._rate_demand = 0

    @property
    def held(self) -> int:
        return self.tails.held + self.data.held

    def part(self, near: bool) -> int:
        """The size of one request: small while the engine is close behind, large when it is not."""
        part = self._pace.part if near else min(max(self._pace.part, self.data.held // 2), MAX_PART)
        return max(1, min(part, self.size // 2, self._ledger.limit // 2))

    def refund(self, older_than: int = 0) -> None:
        self.tails.refund(older_than)
        self.data.refund(older_than)

    def demanded(self, count: int) -> None:
        self._demand += count

    def update(self, now: float) -> None:
        tails, data, pace = self.tails, self.data, self._pace
        if now - self._rate_since >= _RATE_SECONDS:
            rate = (self._demand - self._rate_demand) / (now - self._rate_since)
            self._rate = max(rate, (self._rate + rate) / 2)
            self._rate_since, self._rate_demand = now, self._demand
        trip = pace.latency + pace.part / pace.bandwidth
        target = max(_MIN_TARGET, int(_TRIPS_AHEAD * self._rate * trip), 2 * self.step_bytes)
        balance = self._demand + 2 * (tails.used + data.used) - 4 * (tails.wasted + data.wasted)
        self._earned = max(_MIN_WINDOW, min(self._earned + balance - self._balance, target))
        self._balance = balance
        self.size = min(self._earned, self._limit) >> pace.throttle(now)

    def allows(self, account: Account, count: int, certain: bool = False) -> bool:
        """Whether `count` more bytes may be charged. A `certain` fetch is no gamble."""
        tails, data = self.tails, self.data
        if count > self._ledger.room or self.held + count > (self._limit if certain else self.size):
            return False
        if certain:
            return True
        if account is tails and data.claimed and tails.held + count > self.size // 2:
            return False
        stake = 0
        for each, bold in ((tails, self.bold_tails), (data, self.bold_data)):
            read = self._demand if each is data else each.used
            cover = _BOLDNESS * read if bold and each.at_stake - each.held <= read * _BOLD_LOSS else 0
            stake += max(0, each.at_stake + (count if each is account else 0) - cover)
        return stake <= BASE_STAKE + STAKE_SHARE * self._demand
