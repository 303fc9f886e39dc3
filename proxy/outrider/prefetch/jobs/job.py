"""What a hinted scan and a warm-up share: a task, a state, and a report of progress."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from outrider.prefetch.files import table_root
from outrider.prefetch.hints.hint import HintError, url
from outrider.prefetch.jobs.survey import Survey
from outrider.prefetch.report import MAX_COLUMNS, totals
from outrider.prefetch.scan.ledger import Account


class Job:
    """`work` runs until the job ends, when `accounts` are refunded."""

    def __init__(
        self,
        id: str,
        client: str,
        survey: Survey,
        accounts: tuple[Account, ...],
        work: Coroutine[Any, Any, None],
    ) -> None:
        self.id = id
        self.client = client
        self.survey = survey
        self._accounts = accounts
        self.outcome: str | None = None
        self.error: str | None = None
        self.task = asyncio.create_task(work)
        self.task.add_done_callback(self._task_ended)

    @property
    def activity(self) -> str:
        return "fetching"

    def end(self, outcome: str) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self.task.cancel()
            for account in self._accounts:
                account.refund()

    def fail(self, error: BaseException) -> None:
        self.error = (
            str(error) if isinstance(error, HintError) else "an internal error; see the sidecar's log"
        )
        self.end("failed")

    def progress(self) -> dict[str, Any]:
        hint = self.survey.hint
        first = hint.prefix or hint.files[0].name
        return {
            "id": self.id,
            "kind": "warm" if hint.warm else "hint",
            "state": self.outcome or self.activity,
            "error": self.error,
            "client": self.client,
            "table": url(first._replace(key=table_root(first.key)) if len(hint.files) > 1 else first),
            "columns": list(hint.columns or ())[:MAX_COLUMNS],
            **self.survey.progress(),
            "window_bytes": 0,
            **totals(*self._accounts),
        }

    def chart(self) -> dict[str, Any]:
        return {"columns": [], "rows": []}

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            if not isinstance(error, HintError):
                self.survey.parts.failures.fault(error)
            self.fail(error)
