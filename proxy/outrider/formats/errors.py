"""The one way in which reading a format fails."""


class Skipped(Exception):
    """A file that prefetch cannot use. `reason` is one fixed word, fit for a metric's label."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason
        self.detail = detail

    @property
    def passing(self) -> bool:
        """Whether the parser was at fault and not the file, so that it is worth trying again."""
        return self.reason in ("busy", "unavailable")
