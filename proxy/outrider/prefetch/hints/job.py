"""What a hinted scan and a warm-up share: a task, a state, and a report of progress."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import structlog

from outrider.prefetch.files import table_root
from outrider.prefetch.hints.hint import HintError, url
from outrider.prefetch.hints.survey import Survey
from outrider.prefetch.ledger import Account
from outrider.prefetch.report import MAX_COLUMNS


class Job:
    def __init__(self, id: str, client: str, survey: Survey, work: Coroutine[Any, Any, None]) -> None:
        self.id = id
        self.client = client
        self.survey = survey
        self.account = Account(survey.parts.ledger)
        self.openings = Account(survey.parts.ledger)  # what was fetched to plan a file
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
            self.account.refund()
            self.openings.refund()

    def fail(self, error: BaseException) -> None:
        if isinstance(error, HintError):
            self.error = str(error)
        else:
            structlog.get_logger().error("a hint failed", id=self.id, exc_info=error)
            self.survey.parts.pool.errors.value += 1
            self.error = "an internal error; see the sidecar's log"
        self.end("failed")

    def progress(self) -> dict[str, Any]:
        hint, data, openings = self.survey.hint, self.account, self.openings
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
            "held_bytes": data.held + openings.held,
            "fetched_bytes": data.fetched + openings.fetched,
            "consumed_bytes": data.consumed + openings.consumed,
            "wasted_bytes": data.wasted + openings.wasted,
        }

    def chart(self) -> dict[str, Any]:
        return {"columns": [], "rows": []}

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
